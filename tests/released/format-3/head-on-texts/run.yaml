# Written by msvr train.
# Trained on: {"fingerprint": "70126a6d7ee83609dd9c71eb7513fc4d", "weights_fingerprint": "1417f6254af902c6201e6b485505a2ddd01c1cd5ddd328f12b1632aaecd21fc6", "descriptions_fingerprint": "e0f7c6af67a9d30b4baeceb449e4263bc85cf85f8d38a59d4ca05db51ec08689", "format_2_reading": false}
data:
  path: /project/texts.csv
  text: question
  labels:
  - topic
model:
  name: pretrained
  id: /project/encoder
  head_only: true
solver:
  method: sox
  update: adamw
  blocks_per_step: 3
  samples_per_block: 8
budget:
  samples: 400
  evaluations: 2
