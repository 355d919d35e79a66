"""A study for a Ray cluster, written by `msvr launcher`. It takes the options of `msvr tune`."""

import sys

OUT = 'runs/half-finished'
FILES = {'study.yaml': b'budget:\n  evaluations: 4\n  samples: 2000\n  trials: 8\ndata:\n  drop:\n  - months\n  labels:\n  - '
               b'plan\n  path: /project/churn.csv\nmethods:\n- bsgd\n- msvr-v2\nmetric:\n  mode: min\n  name: slow:b'
               b'rier\nmodel:\n  hidden:\n  - 4\n  name: mlp\nresources:\n  workers: 1\nsearch:\n  pack: 2\n  pruner: '
               b'none\nspace:\n  samples_per_block: 16\n  warm_start: 0.5\n',
 'exported.py': b'"""Trains an exported msvr-tune config with a bare Solver."""\n\nimport torch\n\nfrom msvr.algorithm'
                b's import Solver\nfrom msvr.algorithms.monitor import score\nfrom msvr.tuning import build_problem,'
                b" model_weights\n\nSETTINGS = {'method': 'bsgd',\n 'rule': 'stagewise',\n 'update': 'adamw',\n 'blocks"
                b"_per_step': 3,\n 'samples_per_block': 128,\n 'lr': 0.04578775739155647,\n 'alpha': 0.03212921495937"
                b"769,\n 'weight_decay': 0.2555010094889955,\n 'stages': 4,\n 'growth': 2.0,\n 'batch_growth': 1.0,\n '"
                b"reference': {'blocks_per_step': 3, 'samples_per_block': 128, 'samples': 4000}}\nJOB = {'data': {'path"
                b"': '/project/churn.csv',\n          'labels': ['plan'],\n          'numbers': 'robust',\n          "
                b"'drop': ['months']},\n 'model': {'name': 'mlp',\n           'hidden': [4],\n           'dropout': 0"
                b".0,\n           'freeze': [],\n           'augment': False,\n           'head_only': False},\n 'metr"
                b"ic': {'name': 'auc'},\n 'objective': {'name': 'softmax'},\n 'seed': 0}\n\ntorch.set_num_threads(1)\np"
                b'roblem = build_problem(JOB)  # or any msvr.algorithms.Problem of your own\nsolver = Solver(problem, s'
                b'eed=0, samples=4000, **SETTINGS)\nbest = None\nfor mark in solver.schedule.marks(min(2, solver.ste'
                b'ps), over_steps=True):\n    while solver.steps_done < mark:\n        solver.step()\n    loss = scor'
                b'e(problem, "val") * (-1 if problem.mode == "max" else 1)\n    if best is None or loss < best:\n   '
                b'     best, kept = loss, {name: tensor.clone() for name, tensor in problem.state_dict().items()}\nprob'
                b'lem.load_state_dict(kept)\nprint(problem.metric, "val", score(problem, "val"), "test", score(problem,'
                b' "test"))\ntorch.save(problem.state_dict(), "problem.pt")\ntorch.save(model_weights(problem), "tra'
                b'ined.pt")\n',
 'mine.py': b'"""A training function that can be made slow, and that keeps its state."""\n\nimport os\nimport time\n\ni'
            b'mport torch\n\nfrom msvr.tuning import keep_state\n\n\ndef train(config):\n    model = torch.nn.Linear'
            b'(4, 1)\n    optimizer = torch.optim.SGD(model.parameters(), config["lr"], momentum=config["momentum"]'
            b')\n    for _ in range(keep_state(model, optimizer), 4):\n        x = torch.randn(64, 4)\n        loss ='
            b' (model(x) - x.sum(1, keepdim=True)).square().mean()\n        optimizer.zero_grad()\n        loss.back'
            b'ward()\n        optimizer.step()\n        time.sleep(float(os.environ.get("PAUSE", "0")))\n        yiel'
            b'd {"error": loss.item(), "bias": model.bias.item()}\n',
 'slow.py': b'"""A metric that can be made slow, so that a study takes checkpoints and can be stopped half-way."""'
            b'\n\nimport os\nimport time\n\n\ndef brier(outputs, outcomes):\n    time.sleep(float(os.environ.get("PAU'
            b'SE", "0")))\n    return (outputs.sigmoid() - outcomes).square().mean()\n'}

try:
    from msvr.tuning.launcher import launch
except ImportError as error:
    print(f"error: install msvr-tune for {sys.executable} on the cluster: {error}", file=sys.stderr)
    sys.exit(2)
launch(FILES, OUT)
