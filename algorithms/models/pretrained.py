"""Starting from saved weights, and freezing some of them."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import SettingError
from .heads import head_name

#: Where training tools put the state dict in a checkpoint.
WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network")


def state_dict_in(saved: Any) -> dict[str, Tensor] | None:
    """The tensors of a state dict, or of the one in a checkpoint."""
    if not isinstance(saved, Mapping) or not saved:
        return None
    if all(isinstance(value, Tensor) for value in saved.values()):
        return dict(saved)
    return next(filter(None, (state_dict_in(saved.get(key)) for key in WRAPPERS)), None)


def _renamed(saved: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the prefix of a wrapper, such as `module.`, and with today's names for torchvision's old DenseNet."""
    first = next(iter(own))
    if first not in saved:
        prefixes = [name.removesuffix(first) for name in saved if name.endswith(f".{first}")]
        prefix = max(prefixes, key=lambda each: sum(each + name in saved for name in own), default="")
        saved = {name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)}
    old = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])\.")
    return {name if name in own else old.sub(r"\1\2.", name): tensor for name, tensor in saved.items()}


def load_weights(model: nn.Module, saved: Mapping[str, Tensor]) -> list[str]:
    """Load a state dict. Only the last layer may differ, and then starts afresh; returns its names if so."""
    own, head = model.state_dict(), head_name(model)
    saved, first = _renamed(saved, own), next(iter(own))
    if first in saved and saved[first].dim() == own[first].dim() == 4 and own[first].shape[1] == 1:
        saved[first] = saved[first].sum(1, keepdim=True)  # colour weights on grey images, as if all channels were equal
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
