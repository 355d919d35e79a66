# Customers' questions and their 77 intents, on a frozen sentence encoder. It needs the extra `pretrained`.
data: {path: banking77/train.csv.gz, test_path: banking77/test.csv.gz, text: text, labels: [category]}
model: {name: pretrained, id: sentence-transformers/all-MiniLM-L6-v2, head_only: true}
objective: [auc, cross-entropy]
metric: ap
methods: sox
budget: {trials: 16}
