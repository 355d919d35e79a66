lr: 0.1
momentum: 0.5
seed: 0
