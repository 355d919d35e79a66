problem:
  name: slow:make_problem
imports: /project
seed: 0
solver:
  method: sox
  rule: constant
  update: plain
  blocks_per_step: 4
  samples_per_block: 4
  lr: 0.045582925261983494
  alpha: 0.29366210656823627
  beta: 0.057572026292263816
  reference:
    blocks_per_step: 4
    samples_per_block: 4
    samples: 2000
budget:
  samples: 2000
  evaluations: 4
threads: 1
