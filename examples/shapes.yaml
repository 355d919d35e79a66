# Each trial runs at three batch shapes and is scored by the geometric mean of its gaps,
# so the winner is the rule that carries best. Its config is exported at the first shape.
data: {name: planted}
methods: [msvr-v2]
rules: [constant, sqrt, linear, theorem, power]
shapes: [[5, 4], [20, 4], [5, 16]]
budget: {trials: 96, samples: 160000}
