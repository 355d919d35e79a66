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
  name: null
  root: null
  path: /project/churn.csv
  dataset: null
  loaders: null
  val_path: null
  test_path: null
  labels:
  - plan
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
  numbers: robust
  drop:
  - months
  keep: []
  categorical: []
  case_sensitive: false
  split_by: null
  split_after: null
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
  - 16
  dropout: 0.0
  weights: null
  freeze: []
  augment: false
  head_only: false
metric:
  name: slow:brier
  max_fpr: null
  k: null
  mode: min
imports: /project
seed: 0
function: null
objective:
- name: auc
  margin: 1.0
  sampling: shared
- name: softmax
methods:
- bsgd
- sox
rules:
- cosine-sqrt
- stagewise
budget:
  samples: 24000
  evaluations: 4
  trials: 4
  minutes: null
  trial_minutes: null
  full_runs: 20.0
space:
  update:
  - adamw
  model.dropout:
  - 0.0
  - 0.1
  - 0.3
  blocks_per_step:
  - 3
  samples_per_block: 32
  objective.margin:
  - 1.0
  - 0.5
  warm_start:
  - 0.0
  - 0.5
  lr:
    low: 0.0009
    high: 0.05
    log: true
  alpha:
    low: 0.03
    high: 0.6
    log: true
  weight_decay:
    low: 0.01
    high: 5.0
    log: true
  stages:
    low: 2
    high: 4
    log: false
  growth:
  - 1.4142
  - 2.0
  batch_growth:
  - 1.0
  - 2.0
  beta:
    low: 0.04
    high: 0.5
    log: true
shapes: []
ladder:
- model.hidden:
  - 4
  samples: 2000
- model.hidden:
  - 8
  samples: 6000
search:
  sampler: tpe
  pruner: halving
  pack: auto
  keep: best
  start: []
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
  name: ladder
  full_rung: 2
  metric: slow:brier
  mode: min
  tasks:
  - a
  - b
  - c
  fingerprint: 1c0cec8a08331e0ae52abb24709e78ac
  weights_fingerprint: null
  descriptions_fingerprint: null
  format_2_reading: false
  outcomes_fingerprint: 7868b208cec1cae70c7efb4bdbbc88ca
  revisions: {}
  versions:
    msvr-tune: 0.1.0
    torch: 2.13.0+cpu
    ray: 2.61.0
    optuna: 5.1.0
