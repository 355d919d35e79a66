lr: 0.12191672790918821
momentum: 0.5
seed: 0
