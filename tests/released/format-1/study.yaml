budget:
  evaluations: 2
  samples: 4000
  trials: 6
data:
  drop:
  - months
  - site
  labels:
  - left
  path: churn.csv
model:
  hidden:
  - 4
  name: mlp
search:
  pack: 1
