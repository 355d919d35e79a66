data:
  format: null
  header: true
  delimiter: null
  decimal: null
  thousands: null
  skip_rows: null
  encoding: utf-8-sig
  missing: []
  channels: null
  name: null
  root: null
  path: /project/churn.csv
  val_path: null
  test_path: null
  labels:
  - left
  labels_path: null
  positive: []
  time: null
  event: null
  group: null
  drop:
  - months
  - site
  keep: []
  categorical: []
  case_sensitive: false
  split_seed: 0
  val_fraction: null
  test_fraction: null
  max_rows: null
  blocks: 200
  items: 64
  dim: 20
problem: null
model:
  name: mlp
  hidden:
  - 4
  dropout: 0.0
  weights: null
  freeze: []
  augment: false
metric:
  name: auc
  max_fpr: null
imports: null
seed: 0
objective:
- name: auc
  margin: 1.0
  sampling: shared
methods:
- sox
- msvr-v1
- msvr-v2
- msvr-v3
rules:
- constant
- theorem
- stagewise
budget:
  samples: 4000
  evaluations: 2
  trials: 6
  minutes: null
space:
  update:
  - adam
  blocks_per_step:
  - 1
  samples_per_block:
  - 64
  - 128
  - 256
  lr:
    low: 0.0003
    high: 0.03
    log: true
  alpha:
    low: 0.03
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
  pruner: halving
  pack: 1
  start: []
  confirm: null
compare: null
resources:
  cpu: 1.0
  gpu: auto
  workers: null
  wait_minutes: 15.0
record:
  format: 1
  name: study
  metric: auc
  mode: max
  tasks:
  - left
  fingerprint: 62ae03378e61164756e804d295218194
  weights_fingerprint: null
  versions:
    msvr-tune: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    optuna: 5.1.0
