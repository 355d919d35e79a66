data:
  path: /project/churn.csv
  labels:
  - left
  drop:
  - months
  - site
model:
  name: mlp
  hidden:
  - 4
  dropout: 0.0
  freeze: []
  augment: false
metric:
  name: auc
objective:
  name: auc
  margin: 1.0
  sampling: shared
seed: 0
solver:
  method: msvr-v2
  rule: stagewise
  update: adam
  blocks_per_step: 1
  samples_per_block: 64
  lr: 0.013421811834966943
  alpha: 0.12802913906045657
  beta: 0.191241633219478
  gamma_scale: 0.06461858240853131
  stages: 2
  growth: 2.0
  reference:
    blocks_per_step: 1
    samples_per_block: 128
    samples: 4000
budget:
  samples: 4000
  evaluations: 2
threads: 1
