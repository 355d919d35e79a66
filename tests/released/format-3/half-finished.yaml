budget:
  evaluations: 4
  samples: 2000
  trials: 8
data:
  drop:
  - months
  labels:
  - plan
  path: churn.csv
methods:
- bsgd
- msvr-v2
metric:
  mode: min
  name: slow:brier
model:
  hidden:
  - 4
  name: mlp
resources:
  workers: 1
search:
  pack: 2
  pruner: none
space:
  samples_per_block: 16
  warm_start: 0.5
