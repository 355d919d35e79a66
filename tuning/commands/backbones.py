"""Runs a study's frozen backbones once, before its trials, and keeps their features in its folder."""

from collections.abc import Callable
from contextlib import suppress

from ..backends.executor import Executor
from ..errors import InputError
from ..storage.folder import Folder
from ..storage.tensors import from_bytes, to_bytes
from ..training.inputs import Inputs


def recall_features(inputs: Inputs, folder: Folder) -> None:
    """Load the features that the folder has."""
    for features in inputs.features.values():
        with suppress(InputError):  # a damaged file is made again
            if saved := folder.read(features.name):
                features.load_state_dict(from_bytes(saved, features.name))


def make_features(inputs: Inputs, folder: Folder, executor: Executor, should_stop: Callable[[], bool]) -> bool:
    """Compute and keep the features that are still lacking. Return false if that was stopped before its end."""
    for features in inputs.features.values():
        if not features.splits:
            features.gather(inputs, executor.compute(features, inputs, should_stop))
            if not features.splits:
                return False
            folder.write(features.name, to_bytes(features.state_dict()))
    return True
