# Written by msvr train.
# Trained on: {"fingerprint": "360fb8d5de3991fe7f34ed66d0cc787e", "weights_fingerprint": null, "descriptions_fingerprint": null, "format_2_reading": false}
data:
  path: /project/texts.csv
  pairs:
  - question
  - answer
model:
  name: bag-of-words
  width: 4
  embedding_size: 4
solver:
  method: sox
  update: adamw
  blocks_per_step: 3
  samples_per_block: 8
budget:
  samples: 400
  evaluations: 2
