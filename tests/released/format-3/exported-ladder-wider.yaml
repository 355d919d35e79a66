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
  - 64
  dropout: 0.0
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
  rule: cosine-sqrt
  update: adamw
  blocks_per_step: 3
  samples_per_block: 32
  lr: 0.000508
  alpha: 0.1416
  weight_decay: 0.008747
  reference:
    blocks_per_step: 3
    samples_per_block: 32
    samples: 96000
budget:
  samples: 96000
  evaluations: 4
  keep: best
  spread: steps
threads: 1
scaling:
  exponents:
    lr:
      width: -0.703
      blocks: 0.5
      batch: 0.5
      samples: -0.655
    weight_decay:
      width: 0.0
      blocks: 0.5
      batch: 0.5
      samples: -0.25
    alpha:
      width: 0.0
      blocks: 1.0
      batch: 1.0
      samples: -0.5
  measured:
    width:
    - 0.0625
    - 0.25
    blocks:
    - 1.0
    - 1.0
    batch:
    - 1.0
    - 1.0
    samples:
    - 0.02083
    - 0.25
