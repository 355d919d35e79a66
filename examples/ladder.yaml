# A wide network on Fashion-MNIST, tuned for the cost of three runs. Without `root`, the data is downloaded.
data: {name: fashion-mnist, root: ../../shared/data/fashion_mnist}
model: {name: mlp, hidden: [512, 512]}
budget: {samples: 600000, full_runs: 3}
ladder: auto
