command: >
  python own_script.py --lr {lr} --width {model.width} --seed {seed}
  --optimizer {optimizer.name} --momentum {optimizer.momentum}
metric: {name: loss, mode: min, pattern: 'val_loss (\S+)'}
space:
  lr: {low: 1e-4, high: 0.1, log: true}
  model: {width: {low: 64, high: 512, step: 64}}
  optimizer: [{name: adam}, {name: sgd, momentum: {low: 0.5, high: 0.99}}]
budget: {trials: 16}
