budget:
  evaluations: 4
  samples: 2000
  trials: 4
methods:
- sox
- msvr-v3
problem: slow:make_problem
resources:
  workers: 1
search:
  pack: 2
  pruner: none
space:
  blocks_per_step: 4
  lr:
    high: 0.05
    low: 0.01
  samples_per_block: 4
