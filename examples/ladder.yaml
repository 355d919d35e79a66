# A wide network on Fashion-MNIST, tuned for the cost of three runs. The data is downloaded, unless you set data.root.
data: {name: fashion-mnist}
model: {name: mlp, hidden: [512, 512]}
budget: {samples: 600000, full_runs: 3}
ladder: auto
