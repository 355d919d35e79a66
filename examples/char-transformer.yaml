# Tunes three settings of a script for the cost of three of its runs, which take about half a minute each.
command: >
  python char_transformer.py --lr {lr} --batch {batch} --weight-decay {weight_decay}
  --width {width} --tokens {tokens} --seed {seed}
metric: {name: loss, mode: min, pattern: 'val_loss (\S+)'}
space:
  lr: {low: 3e-4, high: 0.1, log: true}
  batch: [4, 8, 16, 32, 64, 128]
  weight_decay: {low: 0.01, high: 1.0, log: true}
  width: 96
  tokens: 800000
ladder: {shrink: {width: 2, tokens: 3}}
budget: {full_runs: 3, cost: {width: 1.5, tokens: 1}}
