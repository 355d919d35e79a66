# Written by msvr train.
data:
  path: /project/churn.csv
  labels:
  - plan
  numbers: robust
  drop:
  - months
model:
  name: mlp
  hidden:
  - 4
  dropout: 0.3
  freeze: []
  augment: false
  head_only: false
metric:
  name: auc
objective:
  name: cross-entropy
seed: 0
solver:
  method: bsgd
  rule: cosine
  update: adamw
  blocks_per_step: 3
  samples_per_block: 64
  lr: 0.0967510966808576
  alpha: 0.1027115770636272
  weight_decay: 0.8218884947003625
  reference:
    blocks_per_step: 3
    samples_per_block: 128
    samples: 4000
budget:
  samples: 4000
  evaluations: 2
  keep: best
threads: 1
