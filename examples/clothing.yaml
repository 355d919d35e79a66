# Photos in class folders, on a frozen ResNet18. Give your folder with --set data.path=FOLDER.
data: {path: clothing}
model: {name: resnet18, weights: "hf://timm/resnet18.a1_in1k", head_only: true}
methods: sox
space:  # on a few hundred photos, a plain step with an L2 penalty suits a linear head
  update: plain
  lr: {low: 0.003, high: 1, log: true}
  weight_decay: {low: 1e-3, high: 1, log: true}
budget: {trials: 24}
