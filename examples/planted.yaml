# Stage-wise runs on a problem whose gap F − F* is known exactly.
data: {name: planted}
methods: [bsgd, msvr-v2, msvr-v3]
rules: [stagewise]
budget: {trials: 64, samples: 400000}
space:
  blocks_per_step: 5
  samples_per_block: 4
  batch_growth: 1
