# Questions that find their answers. Give the file with --set data.path=medquad.csv.gz
data: {path: medquad.csv.gz, pairs: [question, answer], split_by: focus}
budget: {trials: 16}
