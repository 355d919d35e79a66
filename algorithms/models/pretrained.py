"""Starting from saved weights, and freezing some of them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..settings import SettingError


def load_weights(model: nn.Module, saved: Mapping[str, Tensor]) -> list[str]:
    """Load a state dict. Only the last layer may differ, and then starts afresh; returns its names if so."""
    own = model.state_dict()
    head = next(reversed(dict(model.named_parameters()))).rpartition(".")[0]
    unfit = [
        name
        for name, tensor in own.items()
        if not name.endswith("num_batches_tracked") and getattr(saved.get(name), "shape", None) != tensor.shape
    ]
    whole_model = all(name.rpartition(".")[0] == head for name in own)
    if wrong := [name for name in unfit if whole_model or name.rpartition(".")[0] != head]:
        name = wrong[0]
        found = f"has shape {tuple(saved[name].shape)}" if name in saved else "is missing"
        raise SettingError(
            f"model.weights do not fit the model: {name} {found}, and the model needs {tuple(own[name].shape)}; "
            "check the model's name, sizes and stem"
        )
    if extra := [name for name in saved if name not in own]:
        raise SettingError(f"model.weights do not fit the model, which has no {extra[0]}; check the model's name")
    model.load_state_dict({name: tensor for name, tensor in saved.items() if name not in unfit}, strict=False)
    return unfit


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    """Stop training the parameters that a pattern names, or that lie in a module it names.

    A BatchNorm whose parameters are all frozen keeps its running statistics too.
    """
    parameters = dict(model.named_parameters())
    for pattern in patterns:
        matches = [p for name, p in parameters.items() if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")]
        if not matches:
            raise SettingError(f"model.freeze: {pattern!r} matches no parameter; the first is {next(iter(parameters))}")
        for parameter in matches:
            parameter.requires_grad_(False)
    if not any(p.requires_grad for p in parameters.values()):
        raise SettingError("the model has no parameter left to train; check model.freeze")
    for module in model.modules() if patterns else ():
        if isinstance(module, _BatchNorm) and module.affine and not any(p.requires_grad for p in module.parameters()):
            module.eval()
