# The module lies beside this file. The other keys of `problem` go to the function.
problem: {name: "own_problem:make_problem", groups: 30}
budget: {trials: 32, samples: 50000}
