"""Tuning with Ray Tune and Optuna. Names are imported when they are used, so that `msvr --help` is quick."""

from importlib import import_module
from typing import Any

_NAMES = {
    "config": "Budget Compare Confirm Metric Model Objective Range Resources RunBudget RunConfig Search Shape Study",
    "errors": "InputError Interrupted StudyError",
    "commands.export": "export",
    "commands.sentence_folder": "export_encoder",
    "commands.predict": "predict",
    "training.problems": "build_problem model_weights",
    "record.reader": "load",
    "training.saved_model": "load_model",
    "commands.status": "status stop",
    "workloads.function.kept_state": "keep_state",
    "commands.train": "train",
    "commands.tune": "compare tune",
    "trainables": "BSGDTrainable MSVRTrainable MSVRv1Trainable MSVRv2Trainable MSVRv3Trainable SOXTrainable "
    "StagewiseTrainable VariantV1Trainable VariantV2Trainable VariantV3Trainable",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
