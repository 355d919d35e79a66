budget:
  trials: 5
function: mine:train
metric:
  mode: min
  name: error
resources:
  workers: 1
search:
  start:
  - lr: 0.1
space:
  lr:
    high: 0.3
    log: true
    low: 0.01
  momentum:
  - 0.0
  - 0.5
