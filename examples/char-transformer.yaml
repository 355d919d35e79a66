# Tunes three settings of a script, whose full run takes about half a minute. Even the smallest rung has hundreds of steps.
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
ladder:
  - {width: 12, tokens: 270000}
  - {width: 24, tokens: 270000}
  - {width: 48, tokens: 270000}
  - {width: 12}
  - {width: 24}
  - {width: 48}
budget: {full_runs: 3, cost: {width: 1.5, tokens: 1}}
