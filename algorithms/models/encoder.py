"""A Hugging Face text or image encoder, with a new head. It is given the loaded modules, so it needs torch alone."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import normalize

from ..batches.sources import ModelInput


class TextPooling(nn.Module):
    """Runs the `steps` that sentence-transformers puts after a backbone, and keeps the first `width` numbers."""

    def __init__(self, steps: Iterable[nn.Module], width: int) -> None:
        super().__init__()
        self.steps, self.width = nn.ModuleList(steps), width

    def forward(self, output: Any, inputs: dict[str, Tensor]) -> Tensor:
        features = inputs | {"token_embeddings": output.last_hidden_state}
        for step in self.steps:
            features = step(features)
            if (pooled := features.get("sentence_embedding")) is not None:  # the maximum over no tokens is −∞
                features["sentence_embedding"] = pooled.masked_fill(pooled.isneginf(), 0)
        return features["sentence_embedding"][:, : self.width]


class ImagePooling(nn.Module):
    """The `first_token`; or else the backbone's own pooled output, or the mean if it has none."""

    def __init__(self, *, first_token: bool, unit_length: bool) -> None:
        super().__init__()
        self.first_token, self.unit_length = first_token, unit_length

    def forward(self, output: Any, inputs: dict[str, Tensor]) -> Tensor:
        states = output.last_hidden_state
        if not self.first_token and getattr(output, "pooler_output", None) is not None:
            pooled = output.pooler_output.flatten(1)
        elif states.dim() == 4:
            pooled = states.mean((2, 3))
        else:
            pooled = states[:, 0] if self.first_token else states.mean(1)
        return normalize(pooled) if self.unit_length else pooled


class Encoder(nn.Module):
    """`pooling` turns the backbone's output into vectors of `width`. With no `outputs` there is no head."""

    #: Attention over a few hundred tokens takes much memory, and gains nothing from a pack.
    rows_per_chunk = 64
    packs = False

    def __init__(self, backbone: Any, pooling: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling
        self.head, self.pooled_width = nn.Linear(width, outputs) if outputs else nn.Identity(), width

    def forward(self, x: ModelInput) -> Tensor:
        inputs = x if isinstance(x, dict) else {"pixel_values": x}
        output = self.backbone(**{name: tensor for name, tensor in inputs.items() if name != "prompt_length"})
        return self.head(self.pooling(output, inputs))
