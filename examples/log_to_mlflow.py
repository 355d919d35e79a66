"""A study from Python, on a data frame and with a model of its own, that logs every trial to MLflow.

MLFLOW_TRACKING_URI says where. It needs `pip install mlflow`.
"""

import sys
from typing import Any

from mlflow import MlflowClient
from sklearn.datasets import load_breast_cancer
from torch import nn

from msvr.tuning import predict, tune


class LogToMlflow:
    """An MLflow run for each trial. Trials overlap, so each call names its run."""

    def __init__(self, experiment: str) -> None:
        self.client = MlflowClient()
        known = self.client.get_experiment_by_name(experiment)
        self.experiment = known.experiment_id if known else self.client.create_experiment(experiment)
        self.runs: dict[tuple[int, int], str] = {}

    def __call__(self, event: dict[str, Any]) -> None:
        key = event["trial"], event["seed"]
        if key not in self.runs:
            self.runs[key] = self.client.create_run(self.experiment, run_name=f"trial {event['trial']}").info.run_id
            for name, value in event["settings"].items():
                self.client.log_param(self.runs[key], name, value)
        if event["event"] == "evaluation":
            for name in ("value", "train_objective"):
                self.client.log_metric(self.runs[key], name, event[name], step=event["samples"])
        else:
            status = {"complete": "FINISHED", "pruned": "KILLED"}.get(event["state"], "FAILED")
            self.client.set_terminated(self.runs[key], status)


def make_model(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_shape[0], 32), nn.GELU(), nn.Linear(32, outputs))


if __name__ == "__main__":
    table, out = load_breast_cancer(as_frame=True).frame, sys.argv[1] if len(sys.argv) > 1 else "runs/mlflow"
    study = {
        "data": {"table": table, "labels": ["target"]},
        "model": make_model,
        "budget": {"trials": 8, "samples": 10_000, "evaluations": 4},
    }
    summary = tune(study, out, callbacks=[LogToMlflow("tumours")])
    print(f"test AUC {summary['test']:.3f}")
    print(predict(out, table.head()))
