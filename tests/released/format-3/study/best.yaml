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
  dropout: 0.0
  freeze: []
  augment: false
  head_only: false
metric:
  name: auc
objective:
  name: softmax
seed: 0
solver:
  method: bsgd
  rule: stagewise
  update: adamw
  blocks_per_step: 3
  samples_per_block: 128
  lr: 0.04578775739155647
  alpha: 0.03212921495937769
  weight_decay: 0.2555010094889955
  stages: 4
  growth: 2.0
  batch_growth: 1.0
  reference:
    blocks_per_step: 3
    samples_per_block: 128
    samples: 4000
budget:
  samples: 4000
  evaluations: 2
  keep: best
  spread: steps
threads: 1
