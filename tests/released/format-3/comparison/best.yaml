data:
  name: planted
  blocks: 20
  items: 8
  dim: 4
seed: 0
solver:
  method: msvr-v2
  rule: constant
  update: plain
  blocks_per_step: 4
  samples_per_block: 4
  lr: 0.04267632935707563
  alpha: 0.060874293976362716
  beta: 0.13728270457464953
  gamma_scale: 0.021823746842661206
  reference:
    blocks_per_step: 4
    samples_per_block: 4
    samples: 2000
budget:
  samples: 2000
  evaluations: 2
  keep: last
  spread: steps
threads: 1
