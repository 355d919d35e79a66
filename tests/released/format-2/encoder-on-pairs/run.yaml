# Written by msvr train.
data:
  path: /project/texts.csv
  pairs:
  - question
  - answer
model:
  name: pretrained
  id: /project/encoder
solver:
  method: sox
  update: adamw
  blocks_per_step: 3
  samples_per_block: 8
budget:
  samples: 400
  evaluations: 2
