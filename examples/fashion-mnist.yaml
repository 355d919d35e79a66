# Multi-task AUC on Fashion-MNIST. The four idx files are downloaded, unless data.root names a folder that has them.
data: {name: fashion-mnist}
objective: auc
model: {name: mlp, hidden: [128]}
methods: [sox, msvr-v1, msvr-v2, msvr-v3]
rules: [constant, theorem, stagewise]
budget: {trials: 32, samples: 600000}
