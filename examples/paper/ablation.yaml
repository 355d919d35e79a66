# Each MSVR method against its variant with the ordinary STORM correction.
data: {name: cifar-100}
objective: {name: auc, sampling: per-block}
model: resnet18
methods: [msvr-v1, variant-v1, msvr-v2, variant-v2, msvr-v3, variant-v3]
rules: [constant]
budget: {samples: 20_000_000, evaluations: 32}
space:
  lr: [1e-4, 1e-3, 2e-3, 5e-3, 1e-2]
  alpha: [0.1, 0.5, 0.9, 1]
  beta: [0.1, 0.5, 0.9, 1]
  gamma_scale: 1
  guards: false
  update: plain
  blocks_per_step: 50
  samples_per_block: 128
search: {sampler: grid, pruner: none}
metric: objective  # the paper's claims are about the training loss; test AUC is recorded too
compare: {by: method, seeds: 5}
