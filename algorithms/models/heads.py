"""A model's head is its last layer with parameters. All else is its backbone."""

from torch import Tensor, nn

from ..batches.sources import ModelInput
from ..errors import SettingError
from ..outputs import class_log_odds, scores_in


def head_name(model: nn.Module) -> str:
    if isinstance(getattr(model, "head", None), nn.Identity) and hasattr(model, "pooled_width"):
        return "head"  # an encoder that is all backbone
    return next(reversed(dict(model.named_parameters())), "").rpartition(".")[0]


def linear_head(model: nn.Module) -> nn.Linear:
    head = model.get_submodule(head_name(model))
    if not isinstance(head, nn.Linear) or head.bias is None:
        raise SettingError(f"model.head_only needs a last nn.Linear with a bias, not {head}; use model.freeze")
    return head


def freeze_backbone(model: nn.Module) -> None:
    """It also stays in eval mode, so that its statistics keep still and it drops nothing."""
    model.eval().requires_grad_(False)
    linear_head(model).train().requires_grad_()


def head_inputs(model: nn.Module, x: ModelInput) -> Tensor:
    """What the backbone makes of these rows: (rows, features)."""
    seen: list[tuple[Tensor, Tensor]] = []
    with linear_head(model).register_forward_hook(lambda _, given, made: seen.append((given[0], made.clone()))):
        output = scores_in(model(x))
    if len(seen) != 1 or seen[0][0].dim() != 2 or not seen[0][1].flatten().equal(output.flatten()):
        raise SettingError(
            "model.head_only needs a model whose output is that of its last nn.Linear, and finite; use model.freeze"
        )
    return seen[0][0]


def with_class_odds(model: nn.Module) -> nn.Module:
    """Make the model give each class's log-odds under a softmax. Its state dict stays as it is.

    Where a row has exactly one class, evidence for one is evidence against the others. A hidden layer can learn
    that, but a linear head cannot.
    """
    model.register_forward_hook(_class_odds)
    return model


def _class_odds(model: nn.Module, inputs: object, output: object) -> Tensor:
    return class_log_odds(scores_in(output))
