data:
  format: null
  header: true
  delimiter: null
  decimal: null
  thousands: null
  skip_rows: null
  encoding: utf-8-sig
  missing: []
  not_missing: []
  channels: null
  name: planted
  root: null
  path: null
  dataset: null
  loaders: null
  val_path: null
  test_path: null
  labels: []
  labels_path: null
  positive: []
  label_separator: null
  blank_labels: null
  time: null
  event: null
  group: null
  image: null
  text: null
  pairs: []
  size: null
  numbers: null
  drop: []
  keep: []
  categorical: []
  case_sensitive: false
  split_by: null
  split_after: null
  split_seed: 0
  val_fraction: null
  test_fraction: null
  max_rows: null
  blocks: 20
  items: 8
  dim: 4
problem: null
model: null
metric: null
imports: null
seed: 0
function: null
objective: null
methods:
- sox
- msvr-v2
rules:
- constant
- theorem
- stagewise
budget:
  samples: 2000
  evaluations: 2
  trials: 2
  minutes: null
  trial_minutes: null
  full_runs: null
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
  batch_growth:
  - 1.0
  - 2.0
  gamma_scale:
    low: 0.001
    high: 1.0
    log: true
shapes: []
ladder: null
search:
  sampler: tpe
  pruner: halving
  pack: auto
  keep: last
  start: []
  learn_from: []
  confirm: null
compare:
  by:
  - method
  seeds: 2
resources:
  cpu: 1.0
  gpu: auto
  processes: 1
  workers: null
  wait_minutes: 15.0
record:
  format: 3
  defaults: 3
  name: comparison
  metric: gap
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
