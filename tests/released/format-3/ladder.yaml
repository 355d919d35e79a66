budget:
  evaluations: 4
  full_runs: 20
  samples: 24000
  trials: 4
data:
  drop:
  - months
  labels:
  - plan
  path: churn.csv
ladder:
- model.hidden:
  - 4
  samples: 2000
- model.hidden:
  - 8
  samples: 6000
methods:
- bsgd
- sox
metric:
  mode: min
  name: slow:brier
model:
  hidden:
  - 16
  name: mlp
resources:
  workers: 1
space:
  samples_per_block: 32
