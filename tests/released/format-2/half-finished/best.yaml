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
  name: slow:brier
  mode: min
imports: /project
objective:
  name: cross-entropy
seed: 0
solver:
  method: bsgd
  rule: cosine
  update: adamw
  blocks_per_step: 3
  samples_per_block: 16
  lr: 0.03871432463458237
  alpha: 0.045081449708137766
  weight_decay: 0.001529758138975214
  reference:
    blocks_per_step: 3
    samples_per_block: 16
    samples: 2000
budget:
  samples: 2000
  evaluations: 4
  keep: best
threads: 1
