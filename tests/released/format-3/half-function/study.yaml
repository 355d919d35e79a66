data: null
problem: null
model: null
metric:
  name: error
  max_fpr: null
  k: null
  mode: min
imports: /project
seed: 0
function: mine:train
objective: null
methods: null
rules: null
budget:
  samples: null
  evaluations: 1000
  trials: 5
  minutes: null
  trial_minutes: null
  full_runs: null
space:
  lr:
    low: 0.01
    high: 0.3
    log: true
  momentum:
  - 0.0
  - 0.5
shapes: []
ladder: null
search:
  sampler: tpe
  pruner: halving
  pack: auto
  keep: best
  start:
  - lr: 0.1
  learn_from: []
  confirm: null
compare: null
resources:
  cpu: 1.0
  gpu: auto
  processes: 1
  workers: 1
  wait_minutes: 15.0
record:
  format: 3
  defaults: 3
  name: half-function
  metric: error
  mode: min
  tasks: []
  fingerprint: null
  weights_fingerprint: null
  descriptions_fingerprint: null
  format_2_reading: false
  outcomes_fingerprint: null
  revisions: {}
  versions:
    msvr-tune: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    optuna: 5.1.0
