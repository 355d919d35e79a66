"""Reads an encoder of texts through sentence-transformers, so that our vectors are the same as that library's."""

import json
import logging
import threading
from dataclasses import replace
from fnmatch import filter as matching
from typing import Any

import safetensors.torch
import torch

from msvr.algorithms.models.encoder import Encoder, TextPooling

from ..config.job import DEFAULT_PROMPT
from ..errors import InputError
from .hugging_face import LOCAL, as_folder, library, load_backbone
from .published import Published

#: Texts are cut at so many tokens, unless the model has a limit of its own or `max_length` is set.
DEFAULT_MAX_TOKENS = 512
#: A tokenizer that has no limit gives a number above this.
NO_LIMIT = 10**9
#: The modules of sentence-transformers that may follow the backbone.
POOLING_MODULES = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout")
#: What sentence_bert_config.json may set. Its other keys go to transformers' loaders, and could fetch code.
SETTINGS = (
    *("max_seq_length", "do_lower_case", "processing_kwargs", "unpad_inputs"),
    *("transformer_task", "modality_config", "module_output_name"),
)
#: A tokenizer changes its own settings in each call, and batches are loaded in threads.
_tokenizing = threading.Lock()


def side_prompts(model: Published) -> tuple[str | None, str | None]:
    """Return the prompts that the model stores for queries and for documents, as sentence-transformers picks them.

    If it has only one of the two, the other side gets none. If it has neither, both are None.
    """
    prompts = {} if model.pools_plainly else model.described("config_sentence_transformers.json").get("prompts") or {}
    query = prompts.get("query")
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), None)
    return (query or "", document or "") if query or document else (None, None)


def _unsupported(model: Published) -> str | None:
    """Name the first thing in the model's files that we cannot follow, if there is one."""
    modules = model.modules()
    for place, module in enumerate(modules):
        package, _, name = module["type"].rpartition(".")
        is_backbone = name == "Transformer" and not module["path"]
        known = is_backbone if place == 0 else name in POOLING_MODULES
        if not known or package.partition(".")[0] != "sentence_transformers":
            return f"the module {module['type']}"
        activation = model.described(f"{module['path']}/config.json").get("activation_function", "torch.nn.")
        if not str(activation).startswith("torch.nn."):
            return f"the activation {activation}"
    for file in matching(model.descriptions, "sentence_*_config.json"):
        if keys := [key for key, value in model.described(file).items() if value and key not in SETTINGS]:
            return f"{keys[0]} in {file}"
    if not modules and "1_Pooling/config.json" in model.descriptions:
        return "a pooling that no modules.json names"
    return "a PEFT adapter" if "adapter_config.json" in model.descriptions else None


def _with_plain_pooling(model: Published) -> Published:
    """Return files that say: take the mean or the first token, perhaps at unit length, and use no prompt."""
    config = model.described("config.json")
    first_token = model.described("1_Pooling/config.json").get("pooling_mode_cls_token")
    unit_length = any(module["type"].endswith("Normalize") for module in model.modules())
    steps = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if unit_length else {})
    width = config.get("hidden_size") or config.get("d_model") or config.get("n_embd") or config.get("dim")
    length = model.described("sentence_bert_config.json").get("max_seq_length") or DEFAULT_MAX_TOKENS
    written = {
        "modules.json": [
            {"name": name, "path": path, "type": f"sentence_transformers.models.{name}"} for name, path in steps.items()
        ],
        "1_Pooling/config.json": {"embedding_dimension": width, "pooling_mode": "cls" if first_token else "mean"},
        "sentence_bert_config.json": {"max_seq_length": min(length, _most_tokens(model))},
    }
    kept = {
        name: content
        for name, content in model.descriptions.items()
        if "/" not in name and "sentence_" not in name and name != "adapter_config.json"
    }
    return replace(model, descriptions=kept | {name: json.dumps(each).encode() for name, each in written.items()})


def _most_tokens(model: Published) -> int:
    """Return the most tokens that the tokenizer and the backbone's positions allow."""
    config, tokenizer = model.described("config.json"), model.described("tokenizer_config.json")
    limits = [tokenizer.get("model_max_length"), config.get("max_position_embeddings"), config.get("n_positions")]
    return int(min([NO_LIMIT, *(limit for limit in limits if limit and limit > 0)]))


def _without_weights(model: Published) -> Any:
    """Load the model as a SentenceTransformer whose backbone has no weights yet."""
    model = _with_plain_pooling(model) if model.pools_plainly else model
    if model.takes_images:
        raise InputError(f"{model.name} is not an encoder of texts alone")
    if what := _unsupported(model):
        raise InputError(f"{model.name} has {what}, which the model pretrained cannot follow; choose another encoder")
    load = library("sentence_transformers").SentenceTransformer
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    with (
        as_folder(model, {"model.safetensors": safetensors.torch.save({})}) as folder,
        torch.random.fork_rng(devices=[]),
        library("transformers.initialization").no_init_weights(),
    ):
        whole = load(str(folder), device="cpu", model_kwargs={"dtype": torch.float32}, **LOCAL)
    first = whole[0]
    text_path = first.modality_config.get("text", {})
    if (text_path.get("method"), text_path.get("method_output_name")) != ("forward", "last_hidden_state") or len(
        whole
    ) < 2:
        raise InputError(f"{model.name} is not an encoder of texts that pools its last hidden state; choose another")
    first.model.to("meta")
    # With padding on the left, a text's positions would depend on the others in its batch.
    first.tokenizer.padding_side = "right"
    if first.tokenizer.pad_token is None:
        first.tokenizer.pad_token = first.tokenizer.eos_token
    return whole


def read_text_encoder(model: Published, outputs: int) -> tuple[Encoder, Any]:
    """Return our network, and a SentenceTransformer that shares its backbone and pooling."""
    whole = _without_weights(model)
    first, *steps = whole
    first.model = backbone = load_backbone(model, type(first.model), first.config)
    # T5EncoderModel and its like only wrap their encoder. Plain pooling also leaves out a decoder such as BART's.
    if type(backbone).__name__.endswith("EncoderModel") or (model.pools_plainly and first.config.is_encoder_decoder):
        backbone = backbone.get_encoder()
    width = first.get_embedding_dimension() if model.pools_plainly else whole.get_embedding_dimension()
    return Encoder(backbone, TextPooling(steps, width), width, outputs).train(), whole


class Tokenizer:
    """Puts `prompt` before each text, and turns them into tokens, padded to the longest and cut at `length`.

    Either of the two may be None, for the model's own.
    """

    def __init__(self, model: Published, length: int | None, prompt: str | None) -> None:
        whole = _without_weights(model)
        self._first = whole[0]
        files = {*self._first.tokenizer.vocab_files_names.values()}
        if files and not {*files, "tokenizer.json"} & {*model.descriptions} and not model.pools_plainly:
            raise InputError(f"{model.name} has no tokenizer; save it there, with tokenizer.save_pretrained")
        most, own = _most_tokens(model), whole.max_seq_length
        if length and length > max(most, own):
            raise InputError(f"model.max_length is {length}, but {model.name} takes at most {max(most, own)} tokens")
        stated = (model.modules() or model.pools_plainly) and own < NO_LIMIT
        self.length = length or (own if stated else min(own, DEFAULT_MAX_TOKENS))
        #: The prompts that the model's files hold, by their names.
        self.prompts = {name: text for name, text in whole.prompts.items() if text}
        self.prompt = self.prompts.get(whole.default_prompt_name, "") if prompt in (None, DEFAULT_PROMPT) else prompt

    def _tokens(self, texts: list[str], length: int) -> dict[str, Any]:
        with _tokenizing:
            return dict(self._first.preprocess(texts, prompt=self.prompt, max_length=length))

    def __call__(self, texts: list[str]) -> dict[str, Any]:
        found = self._tokens(texts, self.length)
        # Without special tokens, as in GPT-2, a batch of empty texts has no column. It gets one of padding.
        tokens = {
            name: value if value.numel() else torch.zeros(len(texts), 1, dtype=torch.long)
            for name, value in found.items()
            if isinstance(value, torch.Tensor)
        }
        if "prompt_length" in found:
            tokens["prompt_length"] = torch.full((len(texts),), found["prompt_length"])
        return tokens

    def count_cut(self, texts: list[str]) -> int:
        return int((self._tokens(texts, self.length + 1)["attention_mask"].sum(1) > self.length).sum())
