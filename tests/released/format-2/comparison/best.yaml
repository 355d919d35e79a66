data:
  name: planted
  blocks: 20
  items: 8
  dim: 4
seed: 0
solver:
  method: msvr-v2
  rule: stagewise
  update: plain
  blocks_per_step: 4
  samples_per_block: 4
  lr: 0.04074932371763574
  alpha: 0.010733231367623186
  beta: 0.3148725583558588
  gamma_scale: 0.026012899642988165
  stages: 4
  growth: 1.4142
  reference:
    blocks_per_step: 4
    samples_per_block: 4
    samples: 2000
budget:
  samples: 2000
  evaluations: 2
  keep: last
threads: 1
