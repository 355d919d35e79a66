"""A study for a Ray cluster, written by `msvr launcher`. It takes the options of `msvr tune`."""

import sys

OUT = 'runs/half-finished'
FILES = {'study.yaml': b'budget:\n  evaluations: 4\n  samples: 2000\n  trials: 8\ndata:\n  drop:\n  - months\n  labels:\n  - '
               b'plan\n  path: /project/churn.csv\nmethods:\n- bsgd\n- msvr-v2\nmetric:\n  mode: min\n  name: slow:b'
               b'rier\nmodel:\n  hidden:\n  - 4\n  name: mlp\nresources:\n  workers: 1\nsearch:\n  pack: 2\n  pruner: '
               b'none\nspace:\n  samples_per_block: 16\n  warm_start: 0.5\n',
 'exported.py': b'"""Trains an exported msvr-tune config with a bare Solver."""\n\nimport torch\n\nfrom msvr.algorithm'
                b's import Solver\nfrom msvr.algorithms.monitor import score\nfrom msvr.tuning import build_problem,'
                b" model_weights\n\nSETTINGS = {'method': 'bsgd',\n 'rule': 'cosine',\n 'update': 'adamw',\n 'blocks_pe"
                b"r_step': 3,\n 'samples_per_block': 64,\n 'lr': 0.0967510966808576,\n 'alpha': 0.1027115770636272,\n "
                b"'weight_decay': 0.8218884947003625,\n 'reference': {'blocks_per_step': 3, 'samples_per_block': 128, '"
                b"samples': 4000}}\nJOB = {'data': {'path': '/project/churn.csv',\n          'labels': ['plan'],\n   "
                b"       'numbers': 'robust',\n          'drop': ['months']},\n 'model': {'name': 'mlp',\n           "
                b"'hidden': [4],\n           'dropout': 0.3,\n           'freeze': [],\n           'augment': False,\n"
                b"           'head_only': False},\n 'metric': {'name': 'auc'},\n 'objective': {'name': 'cross-entrop"
                b"y'},\n 'seed': 0}\n\ntorch.set_num_threads(1)\nproblem = build_problem(JOB)  # or any msvr.algorithm"
                b's.Problem of your own\nsolver = Solver(problem, seed=0, samples=4000, **SETTINGS)\nbest = None\nfor'
                b' mark in solver.schedule.marks(min(2, solver.steps)):\n    while solver.steps_done < mark:\n      '
                b'  solver.step()\n    loss = score(problem, "val") * (-1 if problem.mode == "max" else 1)\n    if b'
                b'est is None or loss < best:\n        best, kept = loss, {name: tensor.clone() for name, tensor in pro'
                b'blem.state_dict().items()}\nproblem.load_state_dict(kept)\nprint(problem.metric, "val", score(prob'
                b'lem, "val"), "test", score(problem, "test"))\ntorch.save(problem.state_dict(), "problem.pt")\ntorc'
                b'h.save(model_weights(problem), "trained.pt")\n',
 'slow.py': b'"""A metric that can be made slow, so that a study takes checkpoints and can be stopped half-way."""'
            b'\n\nimport os\nimport time\n\n\ndef brier(outputs, outcomes):\n    time.sleep(float(os.environ.get("PAU'
            b'SE", "0")))\n    return (outputs.sigmoid() - outcomes).square().mean()\n'}

try:
    from msvr.tuning.launcher import launch
except ImportError as error:
    print(f"error: install msvr-tune for {sys.executable} on the cluster: {error}", file=sys.stderr)
    sys.exit(2)
launch(FILES, OUT)
