# Races the parts of own_method.py against built-in ones, on the objective of own_objective.py.
data: {name: digits}
objective: "own_objective:TwoWayPartialAUC"
methods: [sox, "own_method:geometric"]
rules: [cosine, "own_method:plateau"]
space:
  update: [adamw, "own_method:Lion"]
