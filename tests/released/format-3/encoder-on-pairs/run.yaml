# Written by msvr train.
# Trained on: {"fingerprint": "360fb8d5de3991fe7f34ed66d0cc787e", "weights_fingerprint": "fa21faecfc9e3743642e68dafc840d0a785f0514ee2eae4f8e5200802cdb14b5", "descriptions_fingerprint": "ac2c1dfdfb1f40880ed10597168ce91297f29c82ffecafdad3069d55db2ac663", "format_2_reading": false}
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
