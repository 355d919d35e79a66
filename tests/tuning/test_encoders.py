"""An encoder gives the vectors that its own library gives, or is refused by name. The models are tiny and random."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import yaml
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from msvr.tuning import InputError, build_problem, export_encoder, load, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.encoders.image_encoder import ImageProcessor, make_image_encoder
from msvr.tuning.encoders.published import read_published
from msvr.tuning.training.inputs import Inputs

RELEASED = Path(__file__).parents[1] / "released/format-2"
WORDS = ["query", "passage", ":", *"abcdefghij"]
PROMPTS = {"query": "query: ", "document": "passage: a "}
_random = np.random.default_rng(0)
PAIRS = pd.DataFrame(
    {side: [" ".join(_random.choice([*"abcdefghijA"], _random.integers(2, 16))) for _ in range(40)] for side in "qa"}
)
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
BACKBONES = {
    "BertModel": SMALL | {"max_position_embeddings": 32},
    "T5Model": {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2},
    "GPT2Model": {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32},
    "LlamaForCausalLM": SMALL | {"max_position_embeddings": 32},
}
BACKBONES["T5EncoderModel"] = BACKBONES["T5Model"]


def save_backbone(folder, name="BertModel"):
    """As transformers saves it. GPT-2's tokenizer has no padding, and adds no tokens."""
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    tokenizer, special = Tokenizer(models.WordLevel(vocabulary, "[UNK]")), {"unk_token": "[UNK]", "eos_token": "[SEP]"}
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if name != "GPT2Model":
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        special["pad_token"] = "[PAD]"
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    kind = getattr(transformers, name)
    kind(kind.config_class(vocab_size=len(vocabulary), **BACKBONES[name])).save_pretrained(folder)
    return folder


def save_encoder(folder, pooling="mean", *, dense=False, include_prompt=True, backbone="BertModel", **options):
    """As sentence-transformers saves it."""
    first = modules.Transformer(str(save_backbone(folder, backbone)), max_seq_length=14)
    steps = [modules.Pooling(8, pooling, include_prompt)]
    steps += [modules.Dense(steps[0].get_embedding_dimension(), 6), modules.LayerNorm(6)] if dense else []
    SentenceTransformer(modules=[first, *steps], device="cpu", **options).save(str(folder), create_model_card=False)
    return folder


def edit(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def on_pairs(encoder, **options):
    return {
        "data": {"table": PAIRS, "pairs": ["q", "a"]},
        "model": {"name": "pretrained", "id": str(encoder), **options},
    }


def trained(encoder, out, lr=1e-12, **options):
    """The vectors of both sides. By default, the step is too small to change a weight."""
    solver = {"method": "sox", "lr": lr, "blocks_per_step": 4, "samples_per_block": 4}
    train(on_pairs(encoder, **options) | {"solver": solver, "budget": {"samples": 8, "evaluations": 1}}, out)
    both = predict(out, PAIRS)
    return [both.filter(regex=f"^{side}_").to_numpy() for side in "qa"]


def theirs(encoder, side="q", **options):
    return SentenceTransformer(str(encoder), device="cpu").encode([*PAIRS[side]], normalize_embeddings=True, **options)


def same(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


DEFAULT_PROMPT = {"prompts": PROMPTS, "default_prompt_name": "query"}
FORMS = [
    {"pooling": "cls"},
    {"pooling": "lasttoken", **DEFAULT_PROMPT},
    # Several modes are joined side by side, so these try them all.
    {"pooling": modules.Pooling.POOLING_MODES, "truncate_dim": 47},
    {"pooling": modules.Pooling.POOLING_MODES, "dense": True, "include_prompt": False, **DEFAULT_PROMPT},
    {"backbone": "T5EncoderModel", "dense": True},
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: " ".join(f"{key}={form[key]}"[:20] for key in form))
def test_an_encoder_and_its_export_give_the_vectors_of_sentence_transformers(tmp_path, form):
    encoder = save_encoder(tmp_path / "encoder", **form)
    ours, _ = trained(encoder, tmp_path / "run")
    same(ours, theirs(encoder))
    shutil.rmtree(encoder)
    exported = export_encoder(tmp_path / "run", tmp_path / "exported")
    same(ours, theirs(exported))
    assert form.get("prompts", {}).items() <= SentenceTransformer(str(exported)).prompts.items()


@pytest.mark.parametrize("key", ["pooling_mode_cls_token", "pooling_mode_lasttoken"])
def test_the_older_keys_of_a_pooling_are_followed(tmp_path, key):
    encoder = save_encoder(tmp_path / "encoder")
    mean, older = theirs(encoder), {"word_embedding_dimension": 8, "pooling_mode_mean_tokens": False, key: True}
    (encoder / "1_Pooling/config.json").write_text(json.dumps(older))
    same(ours := trained(encoder, tmp_path / "run")[0], theirs(encoder))
    assert np.abs(ours - mean).max() > 0.01


@pytest.mark.parametrize("backbone", ["T5Model", "LlamaForCausalLM"])
def test_a_plain_backbone_is_pooled_as_sentence_transformers_pools_it(tmp_path, backbone):
    encoder = save_backbone(tmp_path / "encoder", backbone)
    same(trained(encoder, tmp_path / "run")[0], theirs(encoder))
    tuned, _ = trained(encoder, tmp_path / "tuned", lr=0.1)
    assert np.abs(tuned - theirs(encoder)).max() > 1e-3
    same(tuned, theirs(export_encoder(tmp_path / "tuned", tmp_path / "exported")))


def test_our_export_keeps_its_head_and_prompts_and_is_read_back_whole(tmp_path):
    encoder = save_encoder(tmp_path / "encoder", "max", dense=True, truncate_dim=5)
    prompts = {"prompt": "query: b ", "second_prompt": "passage: "}
    first, second = trained(encoder, tmp_path / "run", lr=0.1, embedding_size=7, **prompts)
    exported = export_encoder(tmp_path / "run", tmp_path / "exported")
    same(first, theirs(exported))
    same(second, theirs(exported, "a", prompt_name="document"))
    same(first, trained(exported, tmp_path / "again")[0])


def test_each_side_gets_its_stored_prompt_unless_another_is_set(tmp_path):
    encoder = save_encoder(tmp_path / "encoder", include_prompt=False, **DEFAULT_PROMPT)
    edit(encoder / "sentence_bert_config.json", do_lower_case=True)
    first, second = trained(encoder, tmp_path / "stored")
    same(first, theirs(encoder, prompt_name="query"))
    same(second, theirs(encoder, "a", prompt_name="document"))
    first, second = trained(encoder, tmp_path / "set", prompt="", second_prompt="passage: ")
    same(first, theirs(encoder, prompt=""))
    same(second, theirs(encoder, "a", prompt="passage: "))


def test_an_export_of_an_earlier_release_keeps_the_default_prompt_on_both_sides(tmp_path):
    encoder = save_encoder(tmp_path / "encoder", **DEFAULT_PROMPT)
    solver = {"method": "sox", "lr": 1e-12, "blocks_per_step": 4, "samples_per_block": 4, "reference": {"samples": 8}}
    config = on_pairs(encoder) | {"solver": solver, "budget": {"samples": 8, "evaluations": 1}, "threads": 1}
    train(config | {"seed": 0, "model": config["model"] | {"freeze": []}}, tmp_path / "run")
    same(predict(tmp_path / "run", PAIRS).filter(regex="^a_"), theirs(encoder, "a"))


def test_a_checkpoint_beside_the_weights_is_passed_over(tmp_path):
    weights = (save_backbone(tmp_path) / "model.safetensors").read_bytes()
    for name in ("model_epoch1.safetensors", "model_epoch2.safetensors"):
        (tmp_path / name).write_bytes(b"other")
    assert read_published(str(tmp_path)).weights == {"model.safetensors": weights}
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    shutil.copy((tmp_path / "model.safetensors").rename(tmp_path / shards[0]), tmp_path / shards[1])
    assert list(read_published(str(tmp_path)).weights) == shards
    for name in shards:
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match=r"several sets of weights, model_epoch1\.safetensors and model_epoch2"):
        read_published(str(tmp_path))


@pytest.mark.parametrize("command", [run_here, train])
def test_resumed_work_reads_a_hub_model_at_the_commit_with_which_it_began(tmp_path, monkeypatch, command):
    repository, began, latest = tmp_path / "models--owner--tiny", "0" * 40, "1" * 40
    for commit in (began, latest):
        save_backbone(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    edit(repository / "snapshots" / latest / "config.json", hidden_act="relu")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    job = head_study("owner/tiny")
    job["model"]["pooling"] = "plain"
    if command is train:
        job = {"data": job["data"], "model": job["model"], "budget": {"samples": 1000}}
    for commit in (began, latest, latest):
        (repository / "refs/main").write_text(commit)
        command(job, tmp_path / "out")
    assert json.loads((tmp_path / "out/model.json").read_text())["revision"] == began


def test_an_exported_encoder_knows_the_rows_that_it_was_trained_on(tmp_path):
    trained(encoder := save_encoder(tmp_path / "encoder"), tmp_path / "run")
    later = on_pairs(export_encoder(tmp_path / "run", tmp_path / "exported"))
    later["data"]["split_seed"] = 1
    first, second = (Inputs(read_study(job)).dataset for job in (on_pairs(encoder), later))
    assert not set(first.train.row) & set(second.test.row)


def test_empty_texts_get_one_score_from_a_model_without_special_tokens(tmp_path):
    table = PAIRS.assign(y=[0, 1] * 20)
    table.loc[:9, "q"] = ""
    model = {"name": "pretrained", "id": str(save_backbone(tmp_path / "gpt", "GPT2Model"))}
    config = {"data": {"table": table, "text": "q", "labels": "y"}, "model": model}
    train(config | {"solver": {"samples_per_block": 8}, "budget": {"samples": 200, "evaluations": 1}}, tmp_path / "run")
    same(predict(tmp_path / "run", table[:2]), predict(tmp_path / "run", table)[:2])


def rename_module(folder, place, **keys):
    listed = json.loads((folder / "modules.json").read_text())
    listed[place] |= keys
    (folder / "modules.json").write_text(json.dumps(listed))


OWN_CLASS = {"AutoModel": "own.Model"}
SPOILT = {
    "code of its own, .*config.json has an auto_map": lambda folder: edit(folder / "config.json", auto_map=OWN_CLASS),
    "tokenizer_config.json has an auto_map": lambda folder: edit(folder / "tokenizer_config.json", auto_map=OWN_CLASS),
    "has no tokenizer": lambda folder: [file.unlink() for file in folder.glob("tokenizer*")],
    "the module own.Pooling": lambda folder: rename_module(folder, 1, type="own.Pooling"),
    "the module .*LSTM": lambda folder: rename_module(folder, 1, type="sentence_transformers.models.LSTM"),
    "lies outside its folder": lambda folder: rename_module(folder, 1, path="../elsewhere"),
    "the activation own.Swish": lambda folder: edit(folder / "2_Dense/config.json", activation_function="own.Swish"),
    "model_args in": lambda folder: edit(folder / "sentence_bert_config.json", model_args={"use_kernels": True}),
    "Invalid pooling mode": lambda folder: edit(folder / "1_Pooling/config.json", pooling_mode="median"),
    "no modules.json names": lambda folder: (folder / "modules.json").unlink(),
    "Could not find 'model.safetensors'": lambda folder: (folder / "2_Dense/model.safetensors").unlink(),
    "lacks the weights encoder.layer.1": lambda folder: edit(folder / "config.json", num_hidden_layers=2),
}


@pytest.mark.parametrize("words", SPOILT)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, words):
    SPOILT[words](encoder := save_encoder(tmp_path, dense=True))
    with pytest.raises(InputError, match=words):
        build_problem(on_pairs(encoder))


def test_an_offline_cache_that_may_lack_modules_json_is_refused(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--tiny", "0" * 40
    save_backbone(repository / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"may lack modules\.json of owner/tiny"):
        build_problem(on_pairs(f"owner/tiny@{commit}"))
    (absent := repository / ".no_exist" / commit).mkdir(parents=True)
    (absent / "modules.json").touch()  # so the hub's client notes that the repository has none
    assert build_problem(on_pairs(f"owner/tiny@{commit}")).model.size == 8


def head_study(encoder):
    data = {"table": PAIRS.assign(y=[0, 1] * 20), "text": "q", "labels": "y"}
    model = {"name": "pretrained", "id": str(encoder), "head_only": True}
    budget = {"trials": 1, "samples": 400, "evaluations": 1}
    return {"data": data, "model": model, "methods": "sox", "objective": "auc", "budget": budget}


def test_a_changed_pooling_is_another_study_with_other_features(tmp_path):
    study = head_study(encoder := save_encoder(tmp_path / "encoder"))
    run_here(study, tmp_path / "mean")
    edit(encoder / "1_Pooling/config.json", pooling_mode="cls")
    with pytest.raises(InputError, match="pooling files has changed"):
        run_here(study, tmp_path / "mean")
    run_here(study, tmp_path / "cls")
    assert len({file.name for file in tmp_path.glob("*/features/*")}) == 2
    shutil.copy(encoder / "1_Pooling/config.json", tmp_path / "mean/encoder/1_Pooling")
    with pytest.raises(InputError, match=r"1_Pooling/config\.json in .* does not belong"):
        predict(tmp_path / "mean", PAIRS)


def test_a_model_of_format_2_is_read_as_it_was_trained_whatever_its_files_say(tmp_path):
    """That release took the mean for every pooling but one, and knew no prompts."""
    out = shutil.copytree(RELEASED / "encoder-on-pairs", tmp_path / "run")
    edit(out / "encoder/1_Pooling/config.json", pooling_mode="max")
    edit(out / "encoder/config_sentence_transformers.json", **DEFAULT_PROMPT)
    texts, expected = pd.read_csv(RELEASED / "texts.csv"), pd.read_csv(RELEASED / "encoder-on-pairs.csv")
    same(predict(out, texts), expected)
    exported = SentenceTransformer(str(export_encoder(out, tmp_path / "exported")))
    same(exported.encode([*texts.question]), expected.filter(like="question"))


def test_a_study_of_format_2_keeps_the_pooling_of_its_trials_and_pools_new_ones_as_published(tmp_path):
    study = head_study(encoder := save_encoder(tmp_path / "encoder", "max"))
    run_here(head_study(save_encoder(tmp_path / "mean")), out := tmp_path / "study")
    expected, before = predict(out, PAIRS), load(out).trials
    # Make it the folder that format 2 would have left for the encoder with max pooling.
    stored = yaml.safe_load((out / "study.yaml").read_text())
    del stored["record"]["descriptions_fingerprint"], stored["model"]["pooling"]
    stored["record"]["format"] = 2
    (out / "study.yaml").write_text(yaml.safe_dump(stored))
    logs = [json.loads(line) for line in (out / "optuna.journal").read_text().splitlines()]
    lines = (json.dumps({key: value for key, value in log.items() if key != "crc"}) for log in logs)
    journal = "".join(f"{line}\n" for line in lines)
    (out / "optuna.journal").write_text(journal.replace(', "format": 4', "").replace(', "pooling": "published"', ""))
    with pytest.raises(InputError, match="pooling files has changed"):
        run_here(study, out)
    (out / "model.json").unlink()
    for _ in range(2):
        run_here(study, out)
        same(predict(out, PAIRS), expected)
    assert load(out).study["model"]["id"] == str(encoder)

    summary = run_here(study | {"budget": study["budget"] | {"trials": len(before) + 1}}, out)
    poolings = [json.loads(config)["model"]["pooling"] for config in load(out).trials.config]
    assert poolings == ["plain"] * len(before) + ["published"]
    assert [(edit["key"], edit["was"]) for edit in summary["edits"]] == [("space.model.pooling", "plain")]


PATCHES = SMALL | {"image_size": 32, "patch_size": 8}
MOBILE = {"image_size": 32, "hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8, 8, 8, 8, 8, 8, 24]}
IMAGE_BACKBONES = {
    "BeitModel": (PATCHES | {"use_mean_pooling": True}, lambda output: output.pooler_output),
    "ViTModel": (PATCHES, lambda output: output.last_hidden_state[:, 0]),
    "ViTMAEModel": (PATCHES, lambda output: output.last_hidden_state.mean(1)),
    "MobileViTModel": (MOBILE | {"initializer_range": 0.3}, lambda output: output.pooler_output),
}


@pytest.mark.parametrize("name", IMAGE_BACKBONES)
def test_an_image_encoder_is_pooled_as_it_was_trained_and_sees_the_whole_image(tmp_path, name):
    (options, pooled), kind = IMAGE_BACKBONES[name], getattr(transformers, name)
    kind(kind.config_class(**options)).save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    files = read_published(str(tmp_path))
    x = ImageProcessor(files)([Image.fromarray(_random.integers(256, size=(32, 32, 3), dtype=np.uint8))])
    reference = kind.from_pretrained(tmp_path)
    reference.config.mask_ratio = 0.0
    encoder = make_image_encoder(files, 0).eval()
    torch.testing.assert_close(encoder(x), pooled(reference(x)))
    assert torch.equal(encoder(x), encoder(x))
    assert make_image_encoder(files, 3)(torch.cat([x, x])).shape == (2, 3)
