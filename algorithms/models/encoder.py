"""A Hugging Face text or image encoder, with a new head. It is given the loaded model, so it needs torch alone."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import normalize

from ..batches.sources import ModelInput


class Encoder(nn.Module):
    """`pooling` is "mean" over a text's tokens, its "first" token, or the encoder's "own" pooled output.

    With no `outputs` it has no head, and gives the pooled vector.
    """

    #: Attention over a few hundred tokens takes much memory, and gains nothing from a pack.
    rows_per_chunk = 64
    packs = False

    def __init__(self, backbone: Any, width: int, outputs: int, pooling: str, *, unit_length: bool) -> None:
        super().__init__()
        self.backbone, self.pooling, self.unit_length = backbone, pooling, unit_length
        self.head, self.pooled_width = nn.Linear(width, outputs) if outputs else nn.Identity(), width

    def forward(self, x: ModelInput) -> Tensor:
        inputs = x if isinstance(x, dict) else {"pixel_values": x}
        output = self.backbone(**inputs)
        states = output.last_hidden_state
        if self.pooling == "own" and getattr(output, "pooler_output", None) is not None:
            pooled = output.pooler_output.flatten(1)
        elif states.dim() == 4:
            pooled = states.mean((2, 3))
        elif self.pooling == "first":
            pooled = states[:, 0]
        elif "attention_mask" in inputs:
            mask = inputs["attention_mask"].unsqueeze(-1)
            pooled = (states * mask).sum(1) / mask.sum(1).clamp(min=1)
        else:
            pooled = states.mean(1)
        return self.head(normalize(pooled) if self.unit_length else pooled)
