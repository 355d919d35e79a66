budget:
  evaluations: 2
  samples: 2000
  trials: 2
compare:
  seeds: 2
data:
  blocks: 20
  dim: 4
  items: 8
  name: planted
methods:
- sox
- msvr-v2
space:
  blocks_per_step: 4
  lr:
    high: 0.05
    low: 0.01
  samples_per_block: 4
