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
  name: softmax
seed: 0
solver:
  method: bsgd
  rule: stagewise
  update: adamw
  blocks_per_step: 3
  samples_per_block: 16
  lr: 0.022711040915669927
  alpha: 0.03607346358699735
  weight_decay: 0.1610190597799437
  stages: 3
  growth: 1.4142
  batch_growth: 2.0
  reference:
    blocks_per_step: 3
    samples_per_block: 16
    samples: 2000
budget:
  samples: 2000
  evaluations: 4
  keep: best
  spread: steps
threads: 1
