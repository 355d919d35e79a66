data: null
problem:
  name: slow:make_problem
model: null
metric: null
imports: /project
seed: 0
objective: null
methods:
- sox
- msvr-v3
rules:
- constant
- theorem
- stagewise
budget:
  samples: 2000
  evaluations: 4
  trials: 4
  minutes: null
space:
  update:
  - plain
  blocks_per_step: 4
  samples_per_block: 4
  lr:
    low: 0.01
    high: 0.05
    log: false
  alpha:
    low: 0.005
    high: 1.0
    log: true
  beta:
    low: 0.04
    high: 0.5
    log: true
  offset:
    low: 0.01
    high: 1.0
    log: true
  stages:
    low: 2
    high: 6
    log: false
  growth:
  - 1.4142
  - 2.0
  gamma_scale:
    low: 0.001
    high: 1.0
    log: true
shapes: []
search:
  sampler: tpe
  pruner: none
  pack: 2
  start: []
  confirm: null
compare: null
resources:
  cpu: 1.0
  gpu: auto
  workers: 1
  wait_minutes: 15.0
record:
  format: 1
  name: half-finished
  metric: gap
  mode: min
  tasks: []
  fingerprint: null
  weights_fingerprint: null
  versions:
    msvr-tune: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    optuna: 5.1.0
