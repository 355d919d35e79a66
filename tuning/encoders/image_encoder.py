"""Reads a Hugging Face encoder of images, and its preprocessing."""

from typing import Any

import torch
from PIL import Image
from torch import nn

from msvr.algorithms.models.encoder import Encoder, ImagePooling

from ..errors import InputError
from .hugging_face import LOCAL, as_folder, library, load_backbone
from .published import Published


class ImageProcessor:
    """Turns Pillow images into what the model was trained on."""

    def __init__(self, model: Published) -> None:
        if not model.takes_images:
            raise InputError(f"{model.name} is not an encoder of images: it has no preprocessor_config.json")
        with as_folder(model, {}) as folder:
            self.processor = library().AutoImageProcessor.from_pretrained(folder, **LOCAL)

    def __call__(self, images: list[Any]) -> Any:
        return self.processor(images, return_tensors="pt")["pixel_values"]


def make_image_encoder(model: Published, outputs: int) -> Encoder:
    """Build the encoder, with a head of so many outputs."""
    with as_folder(model, {}) as folder:
        config = library().AutoConfig.from_pretrained(folder, **LOCAL)
        with torch.device("meta"):
            architecture = type(library().AutoModel.from_config(config, trust_remote_code=False))
    if architecture.main_input_name != "pixel_values" or hasattr(config, "text_config"):
        raise InputError(f"{model.name} is not an encoder of images alone")
    read = _with_plain_pooling if model.pools_plainly else _as_published
    backbone, pooling = read(model, architecture, config)
    return Encoder(backbone, pooling, _width(model, Encoder(backbone, pooling, 0, 0)), outputs).train()


def _as_published(model: Published, architecture: Any, config: Any) -> tuple[Any, ImagePooling]:
    """Return the backbone, and the pooling that it was trained with."""
    if "modules.json" in model.descriptions:
        raise InputError(f"{model.name} has a modules.json, which is followed only for texts; give it without that")
    options = {"add_pooling_layer": True} if getattr(config, "use_mean_pooling", False) else {}
    backbone = load_backbone(model, architecture, config, **options)
    if config.model_type == "vit_mae":
        backbone.config.mask_ratio = 0.0
        backbone.register_forward_pre_hook(_patches_in_order, with_kwargs=True)
    # A pooler's linear layer was often not trained.
    linear = any("pooler" in name and isinstance(part, nn.Linear) for name, part in backbone.named_modules())
    return _without_decoder(backbone), ImagePooling(first_token=linear, unit_length=False)


def _with_plain_pooling(model: Published, architecture: Any, config: Any) -> tuple[Any, ImagePooling]:
    """Return the backbone, and the pooling of `model.pooling: plain`."""
    backbone = load_backbone(model, architecture, config)
    first_token = any("pooler" in name for name, _ in backbone.named_parameters())
    unit_length = any(step["type"].endswith("Normalize") for step in model.modules())
    return _without_decoder(backbone), ImagePooling(first_token=first_token, unit_length=unit_length)


def _without_decoder(backbone: Any) -> Any:
    return backbone.get_encoder() if backbone.config.is_encoder_decoder else backbone


def _patches_in_order(backbone: Any, arguments: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Keep a masked autoencoder from shuffling its patches. It sorts them by `noise`, which it would draw."""
    x = inputs["pixel_values"]
    noise = torch.arange(backbone.embeddings.patch_embeddings.num_patches, device=x.device).expand(len(x), -1)
    return arguments, inputs | {"noise": noise}


def _width(model: Published, encoder: Encoder) -> int:
    """Find the length of the encoder's vectors by trying it on an image, since configs have no one key for it."""
    image = ImageProcessor(model)([Image.linear_gradient("L").convert("RGB")])
    with as_folder(model, {}), torch.random.fork_rng(devices=[]), torch.no_grad():
        return int(encoder.eval()(image).shape[1])
