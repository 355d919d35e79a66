budget:
  evaluations: 2
  samples: 4000
  trials: 8
data:
  drop:
  - months
  labels:
  - plan
  path: churn.csv
model:
  hidden:
  - 4
  name: mlp
search:
  pack: 1
