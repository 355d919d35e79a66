# Photos in class folders, on a frozen ResNet18. Give your folder with --set data.path=FOLDER.
data: {path: clothing}
model: {name: resnet18, weights: "hf://timm/resnet18.a1_in1k", head_only: true}
methods: sox
rules: cosine
budget: {trials: 24}
