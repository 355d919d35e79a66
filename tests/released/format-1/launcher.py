"""A study for a Ray cluster, written by `msvr launcher`. It takes the options of `msvr tune`."""

import sys

OUT = 'runs/half-finished'
FILES = {'study.yaml': b'budget:\n  evaluations: 4\n  samples: 2000\n  trials: 4\nmethods:\n- sox\n- msvr-v3\nproblem: slow:'
               b'make_problem\nresources:\n  workers: 1\nsearch:\n  pack: 2\n  pruner: none\nspace:\n  blocks_per_st'
               b'ep: 4\n  lr:\n    high: 0.05\n    low: 0.01\n  samples_per_block: 4\n',
 'exported.py': b'"""Trains an exported msvr-tune config with a bare Solver."""\n\nimport torch\n\nfrom msvr.algorithm'
                b's import Solver\nfrom msvr.algorithms.monitor import score\nfrom msvr.tuning import build_problem\n'
                b"\nSETTINGS = {'method': 'msvr-v2',\n 'rule': 'stagewise',\n 'update': 'adam',\n 'blocks_per_step': 1"
                b",\n 'samples_per_block': 64,\n 'lr': 0.013421811834966943,\n 'alpha': 0.12802913906045657,\n 'beta':"
                b" 0.191241633219478,\n 'gamma_scale': 0.06461858240853131,\n 'stages': 2,\n 'growth': 2.0,\n 'referen"
                b"ce': {'blocks_per_step': 1, 'samples_per_block': 128, 'samples': 4000}}\nJOB = {'data': {'path': '/pr"
                b"oject/churn.csv', 'labels': ['left'], 'drop': ['months', 'site']},\n 'model': {'name': 'mlp', 'hidden"
                b"': [4], 'dropout': 0.0, 'freeze': [], 'augment': False},\n 'metric': {'name': 'auc'},\n 'objective"
                b"': {'name': 'auc', 'margin': 1.0, 'sampling': 'shared'},\n 'seed': 0}\n\ntorch.set_num_threads(1)\np"
                b'roblem = build_problem(JOB)  # or any msvr.algorithms.Problem of your own\nsolver = Solver(problem, s'
                b'eed=0, samples=4000, **SETTINGS)\nfor _ in range(solver.steps):\n    solver.step()\nprint(problem.m'
                b'etric, "val", score(problem, "val"), "test", score(problem, "test"))\ntorch.save(problem.state_dict()'
                b', "problem.pt")\n',
 'slow.py': b'"""A problem that can be made slow, so that a study takes checkpoints and can be stopped half-way.""'
            b'"\n\nimport os\nimport time\n\nfrom msvr.algorithms.objectives.planted import Planted\n\n\nclass Slow(Pl'
            b'anted):\n    def evaluate(self, split="val"):\n        time.sleep(float(os.environ.get("PAUSE", "0")))'
            b'\n        return super().evaluate(split)\n\n\ndef make_problem():\n    return Slow(20, 8, 4)\n'}

try:
    from msvr.tuning.launcher import launch
except ImportError as error:
    print(f"error: install msvr-tune for {sys.executable} on the cluster: {error}", file=sys.stderr)
    sys.exit(2)
launch(FILES, OUT)
