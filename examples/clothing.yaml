# Photos in class folders, on a frozen ResNet18. Give your folder with --set data.path=FOLDER.
data: {path: clothing}
model: {name: resnet18, weights: "hf://timm/resnet18.a1_in1k", head_only: true}
budget: {trials: 24, samples: 20000}
