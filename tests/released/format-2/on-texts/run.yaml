# Written by msvr train.
data:
  path: /project/texts.csv
  text: question
  labels:
  - topic
model:
  name: bag-of-words
  width: 4
solver:
  method: sox
  update: adamw
  blocks_per_step: 3
  samples_per_block: 8
budget:
  samples: 400
  evaluations: 2
