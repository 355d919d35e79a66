function: "own_function:train"
metric: {name: ap, mode: max}
space:
  lr: {low: 1e-4, high: 0.1, log: true}
  width: [32, 64, 256]
  noise: {low: 0.0, high: 0.5}
budget: {trials: 32, evaluations: 10}
