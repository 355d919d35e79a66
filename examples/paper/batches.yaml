# Batch sizes. This varies B1. For B2, add:
#   --by samples_per_block --set space.blocks_per_step=5 --set 'space.samples_per_block=[32, 64, 128]'
data: {name: fashion-mnist}
objective: {name: auc, sampling: per-block}
model: resnet18
methods: [msvr-v2]
rules: [constant]
budget: {samples: 5_000_000, evaluations: 32}
space:
  lr: [1e-4, 1e-3, 2e-3, 5e-3, 1e-2]
  alpha: [0.1, 0.5, 0.9, 1]
  beta: [0.1, 0.5, 0.9, 1]
  gamma_scale: 1
  guards: false
  update: plain
  blocks_per_step: [2, 5, 9]
  samples_per_block: 128
search: {sampler: grid, pruner: none}
metric: objective  # the paper's claims are about the training loss; test AUC is recorded too
compare: {by: blocks_per_step, seeds: 5}
