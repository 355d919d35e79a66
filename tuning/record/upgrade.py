"""Turns what earlier releases stored into today's form, as it is opened. No other file in `tuning` knows a format.

An upgrade spells out, with today's keys, whatever gave a stored score its meaning. It changes nothing on the disk:
a folder gets today's format when its study or run goes on.

Format 1 had no baseline, kept a trial's last evaluation, and always standardised numbers. Format 2 pooled every
encoder plainly. Formats 1 to 3 kept all unused columns of a libsvm file unless `data.numbers` was set. They did not
mend or refuse leaks, maximised an own metric that had no `mode`, and gave both sides of pairs the default prompt.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from msvr.datasets.spec import DataConfig, DataError, format_of

from ..config.job import DEFAULT_PROMPT
from ..config.scales import Scale, scale_of
from ..errors import InputError
from ..storage.folder import Folder
from . import FORMAT
from .goal import Goal
from .trial import Trial

if TYPE_CHECKING:  # a run config is upgraded before anything slow is imported
    import pyarrow as pa

    from .tables import Record

Json = dict[str, Any]


def check_format(version: Any, name: str) -> None:
    """Refuse a file that a later release has written."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{name} has format {version}, and this msvr-tune reads formats up to {FORMAT}; upgrade it")


# Configs


def _data(data: Any) -> Any:
    """Spell out how a `data` section was split, and what it meant by leaving `numbers` out."""
    if not isinstance(data, dict) or data.get("name") == "planted":
        return data
    data = data | {"checks": data.get("checks", "note")}
    if data.get("numbers") or not isinstance(data.get("path"), str):
        return data
    is_libsvm = (data.get("format") or format_of(Path(data["path"]))) == "libsvm"
    return data | {"keep_unused": True} if is_libsvm else data


def _metric(metric: Any) -> Any:
    """Spell out that a metric of the user's with no `mode` was maximised."""
    spelled = {"name": metric} if isinstance(metric, str) else metric
    if isinstance(spelled, dict) and ":" in str(spelled.get("name")) and not spelled.get("mode"):
        return spelled | {"mode": "max"}
    return metric


def _lacks_prompts(model: Any) -> bool:
    """Tell whether a `model` section names an encoder, and leaves its prompt to the default."""
    return isinstance(model, dict) and model.get("name") == "pretrained" and model.get("prompt") is None


def _is_on_pairs(config: Mapping[str, Any]) -> bool:
    return isinstance(config.get("data"), dict) and bool(config["data"].get("pairs"))


def _with_default_prompts(model: Any) -> Any:
    """Spell out that the sides of pairs got an encoder's default prompt, and not its query and document prompts."""
    if isinstance(model, dict) and "second" in model:
        model = model | {"second": _with_default_prompts(model["second"])}
    return model | {"prompt": DEFAULT_PROMPT} if _lacks_prompts(model) else model


def _pooled_plainly(model: Any) -> Any:
    """Spell out the pooling of format 2 in a `model` section."""
    if not isinstance(model, dict):
        return model
    second = {"second": _pooled_plainly(model["second"])} if "second" in model else {}
    return model | second | ({"pooling": "plain"} if model.get("name") == "pretrained" else {})


def _stored_config(config: Json, *, plain_pooling: bool = False) -> Json:
    """Upgrade a run config that a folder holds."""
    if "format" in config:
        check_format(config["format"], "this config")
        return config
    upgraded = config | {"format": FORMAT}
    if "data" in config:
        upgraded["data"] = _data(config["data"])
    if "metric" in config:
        upgraded["metric"] = _metric(config["metric"])
    if "model" in config and plain_pooling:  # that knows no prompts
        upgraded["model"] = _pooled_plainly(config["model"])
    elif "model" in config and _is_on_pairs(config):
        upgraded["model"] = _with_default_prompts(config["model"])
    return upgraded


def run_config(config: Json) -> Json:
    """Upgrade a run config that the user gives, if `msvr export` wrote it. A hand-written one gets today's defaults."""
    return _stored_config(config) if "format" in config or _is_old_export(config) else config


def _is_old_export(config: Json) -> bool:
    """Recognise an export from before format 4, which does not name its format, by keys that each has had."""
    solver, model, data = (config.get(key) for key in ("solver", "model", "data"))
    if isinstance(solver, dict):
        spells_out_model = "problem" in config or (isinstance(model, dict) and "freeze" in model)
        return {"threads", "seed"} <= config.keys() and "reference" in solver and spells_out_model
    # The config in an exported script has no solver, and does not spell out `data.checks`.
    has_options = isinstance(model, dict) and {"freeze", "augment", "head_only"} <= model.keys()
    return has_options and "seed" in config and isinstance(data, dict) and "checks" not in data


def study_file(content: Json) -> Json:
    """Take from an upgraded folder's study.yaml the key that kept its old split. Only that folder inherits it."""
    about, data = content.get("record"), content.get("data")
    if isinstance(about, dict) and "upgraded" in about and isinstance(data, dict):
        return content | {"data": {key: value for key, value in data.items() if key != "checks"}}
    return content


# A study's folder


def manifest(study: Json) -> Json:
    """Upgrade the content of study.yaml. Its key `record.upgraded` says for good how to read the older trials."""
    about = study["record"]
    if about["format"] == FORMAT:
        return study
    plain_pooling = bool(about.get("format_2_reading", about["weights_fingerprint"]))
    strategy = "ladder" if study.get("ladder") else "compare" if study["compare"] else "plain"
    about = {key: value for key, value in about.items() if key not in ("defaults", "format_2_reading")} | {
        "workload": "function" if study.get("function") else "solver",
        "strategy": strategy,
        "upgraded": {"from": about["format"], "plain_pooling": plain_pooling},
    }
    study = study | {"record": about, "data": _data(study["data"])}
    if not study.get("function"):
        study["metric"] = _metric(study["metric"])
    study["search"] = {"learn_from": [], **study["search"], "keep": study["search"].get("keep") or "last"}
    data = study["data"]
    if study["model"] and not data.get("numbers") and DataConfig.model_construct(**_with_path(data)).has_columns:
        study["data"] = data | {"numbers": "standard"}
    if plain_pooling and (study["model"] or {}).get("name") == "pretrained":
        study["space"] = study["space"] | {"model.pooling": "plain"}  # so that new trials record its end as an edit
    elif _is_on_pairs(study) and _lacks_prompts(study["model"]):
        study["space"] = {"model.prompt": DEFAULT_PROMPT} | study["space"]
    return study


def _with_path(data: Json) -> Json:
    return data | {"path": data["path"] and Path(data["path"])}


def _history(study: Mapping[str, Any]) -> Json:
    return dict(study["record"].get("upgraded") or {"from": FORMAT, "plain_pooling": False})


def trial_fields(fields: Json) -> Json:
    """Upgrade a trial's entry in the journal, where a probe was a rerun of the trial −1."""
    if "role" in fields:
        return fields
    role = "probe" if fields["number"] == -1 else "rerun" if fields.get("rerun") else "search"
    return {key: value for key, value in fields.items() if key != "rerun"} | {"role": role}


def journal_trials(trials: Sequence[Trial], study: Mapping[str, Any]) -> None:
    """Upgrade the trials of a journal in place. Its lines never change, so this is done each time that it is read."""
    history = _history(study)
    for trial in trials:
        if "solver" in trial.config:
            trial.config = _stored_config(trial.config, plain_pooling=history["plain_pooling"])
        for evaluation in trial.evaluations:
            evaluation.setdefault("cpu_seconds", evaluation.setdefault("busy", 0.0))
        if trial.evaluations and "lr" in (row := trial.evaluations[0]["rows"][0]) and history["from"] == 1:
            trial.first_rates = trial.first_rates or [row["lr"], row["alpha"], row["beta"]]
    if history["from"] < 3:
        searched = [trial for trial in trials if trial.role == "search"]
        for place in _places_of_starts([trial.point | {"arm": trial.arm} for trial in searched], study):
            searched[place].origin = searched[place].origin or "start"


def _places_of_starts(trials: Sequence[Mapping[str, Any]], study: Mapping[str, Any]) -> list[int]:
    """Find the trials that came from `search.start`. Before format 3 they had no mark, but were each arm's first."""

    def has_run(start: Json, trial: Mapping[str, Any]) -> bool:
        return all(trial.get(key) in (value, json.dumps(value), None) for key, value in start.items())

    places: dict[str, list[int]] = defaultdict(list)
    for place, trial in enumerate(trials):
        places[trial["arm"]].append(place)
    found, by = [], (study["compare"] or {}).get("by", ())
    for own in places.values():
        first = trials[own[0]]
        starts = [s for s in study["search"]["start"] if has_run({key: s[key] for key in by if key in s}, first)]
        found += [place for place, start in zip(own, starts, strict=False) if has_run(start, trials[place])]
    return found


def _format_of(table: "pa.Table") -> int:
    return int((table.schema.metadata or {}).get(b"msvr.format", FORMAT))


def _with_columns(rows: Sequence[Json], table: "pa.Table", columns: Mapping[str, Any]) -> "pa.Table":
    """Make a table of the rows, with the columns of the old table and those of today's that it lacks."""
    import pyarrow as pa

    known = dict(zip(table.column_names, table.schema.types, strict=True))
    return pa.Table.from_pylist(
        list(rows), pa.schema({name: kind for name, kind in known.items() if name not in columns} | dict(columns))
    )


def steps_table(steps: "pa.Table", study: Mapping[str, Any]) -> "pa.Table":
    """Upgrade steps.parquet, which has only gained columns."""
    from . import schema

    if _format_of(steps) >= 3 or study["record"]["workload"] != "solver":
        return steps
    return _with_columns(steps.to_pylist(), steps, schema.STEPS)


def trials_table(trials: "pa.Table", steps: "pa.Table", study: Mapping[str, Any]) -> "pa.Table":
    """Upgrade trials.parquet. Whether a trial collapsed stays unknown, since the value by chance was not stored."""
    from . import credit, schema

    if _format_of(trials) == FORMAT:
        return trials
    rows, about = trials.to_pylist(), study["record"]
    if about["workload"] != "solver":
        return _with_columns(rows, trials, schema.COMMON_TAIL)
    for row in rows:
        config = _stored_config(json.loads(row["config"]), plain_pooling=_history(study)["plain_pooling"])
        row["config"] = json.dumps(config)
    if _format_of(trials) < 3:
        step_rows = steps.to_pylist()
        rows = credit.with_columns(rows, step_rows, about["metric"], about["mode"])
        first_steps = {step["trial"]: step for step in reversed(step_rows)}
        for row in rows:
            row["tracked"] = row.get("beta") is not None
            for rate in ("lr", "alpha", "beta"):
                row.setdefault(f"first_{rate}", first_steps.get(row["trial"], {}).get(rate))
        for place in _places_of_starts(rows, study):
            rows[place]["origin"] = "start"
    return _with_columns(rows, trials, schema.TRIAL_TAIL)


def summary(stored: Json, study: Mapping[str, Any], read_trials: Callable[[], Sequence[Trial]]) -> Json:
    """Upgrade summary.json: its verdicts are worked out again by today's statistics, from the journal's trials."""
    if stored.get("format", FORMAT) == FORMAT:
        return stored
    upgraded = dict(stored)
    if stored["format"] < 3 and stored.get("baseline"):
        # Today's verdict needs the test rows, which a reader does not have.
        reason = "an earlier release judged by the test rows alone; run the study's command again for today's verdict"
        upgraded |= {"baseline": None, "no_verdict": reason}
    if stored.get("ladder"):
        upgraded["ladder"] = _ladder(stored["ladder"])
    for key in ("comparison", "confirmation"):
        if key in stored:
            upgraded[key] = _verdict(key, stored[key], study, read_trials())
    return upgraded


def _ladder(stored: Json) -> Json:
    """Upgrade a ladder's summary. Format 3 knew no intervals, and a power that had not moved was its prior."""
    at_prior = {
        key: [axis for axis, power in powers.items() if abs(power - stored["theory"][key][axis]) < 0.005]
        for key, powers in stored["exponents"].items()
    }
    forecast = {"settings": stored["rungs"][-1]["forecast"] or {}, "intervals": {}}
    added = {"intervals": {}, "covariances": {}, "at_prior": at_prior, "confounded": [], "forecast": forecast}
    return {"held": None} | stored | added


def with_leaks_noted(record: "Record") -> "Record":
    """Add the notes on its data to an old study's summary, which has none. This reads the data, if it is in files."""
    study, about = record.study, record.study["record"]
    if "upgraded" not in about or "notes" in record.summary or not (study["data"] or {}).get("path"):
        return record
    from msvr.datasets.load import load_dataset

    notes = ["an earlier release did not check this study for leaks, and its data has changed or is not at hand"]
    with suppress(DataError, ValidationError):
        dataset = load_dataset(DataConfig.model_validate(study["data"]))
        if dataset.fingerprint == about["fingerprint"]:
            notes = dataset.notes
    return replace(record, summary=record.summary | {"notes": notes})


def _verdict(key: str, stored: Json, study: Mapping[str, Any], trials: Sequence[Trial]) -> Json:
    from . import verdict  # SciPy is slow to import

    metric, mode = study["record"]["metric"], study["record"]["mode"]
    goal = Goal(metric, mode, scale_of(metric) if study["record"]["workload"] == "solver" else Scale(metric))
    entrants = {arm["name"]: arm["trial"] for arm in stored["arms"]}
    contest = verdict.Contest(goal, entrants, stored["seeds"], trials, stored["column"])
    if key == "confirmation":
        return contest.verdict()
    found = verdict.comparison(contest, study["compare"]["by"])
    # What was lacking in the test rows can be known only from the stored verdict.
    return found | {"winner": None, "lacking": stored["lacking"]} if stored.get("lacking") else found


def tensorboard_runs(folder: Folder, trials: Sequence[Trial]) -> None:
    """Rename the runs of a study that goes on. Before format 3, their names had no objective."""
    for trial in trials:
        if "solver" in trial.config and "objective" in trial.point:
            old, new = (f"tensorboard/{trial.run_name(*keys)}" for keys in (["method"], ["objective", "method"]))
            for name in folder.names(old):
                folder.write(name.replace(old, new), folder.read(name) or b"")
                folder.remove(name)
            with suppress(OSError):  # there is no such run
                (folder.path / old).rmdir()


# A run's folder, a model and checkpoints


def run_folder(config: Json, fingerprint: Json) -> Json:
    """Upgrade the config in run.yaml, given the fingerprint in its header. Before format 3 that is empty."""
    if fingerprint.get("format") == FORMAT:
        return config
    return _stored_config(config, plain_pooling=fingerprint.get("format_2_reading", True))


def run_plan(summary: Mapping[str, Any], steps: "pa.Table") -> Json:
    """Return a run's `stage_ends` and first rates. Before format 3, only its first evaluation tells of the rates."""
    first = steps.slice(0, 1).to_pylist() or [{}]
    rates = {f"first_{rate}": summary.get(f"first_{rate}", first[0].get(rate)) for rate in ("lr", "alpha", "beta")}
    return rates | {"stage_ends": summary.get("stage_ends", [])}


def lacks_checksum(card: Mapping[str, Any]) -> bool:
    """Tell whether model.json is from before it had a checksum."""
    return bool(card["format"] == 1)


def model_card(card: Json) -> Json:
    """Upgrade the content of model.json. Without `digests`, its files cannot be verified."""
    if card["format"] == FORMAT:
        return card
    feeds = card.get("sides", [card])
    plain_pooling = any("encoder" in feed and feed.get("format_2_reading", True) for feed in feeds)
    card = card | {"config": _stored_config(card["config"], plain_pooling=plain_pooling)}
    if plain_pooling and "sides" in card:
        card["sides"] = [side | {"model": _pooled_plainly(side["model"])} for side in card["sides"]]
    if card["format"] == 1 and "preprocessing" in card:
        card["encoding"] = {"kind": "as is", "shape": card["input_shape"], "mean": card["mean"], "std": card["std"]}
    if card["format"] == 1 and "features" in card.get("preprocessing", ()):
        table = card["preprocessing"]
        card["preprocessing"] = table | {"durations": "ticks", "assumed": [*map(_assumed, table["features"])]}
    return card


def _assumed(recipe: Json) -> Json:
    """Guess what format 1 did not record of a column. This only decides which new rows get a note."""
    if "categories" in recipe:
        return {"blank": 0.4}
    spread = 3 * (recipe["scale"] or 0)
    return {"blank": 0.4, "range": [recipe["mean"] - spread, recipe["mean"] + spread]}


def checkpoint(saved: Json) -> Json:
    """Upgrade the checkpoint of a pack. Format 1 kept no best weights."""
    return {"best": {}} | saved


def function_checkpoint(content: bytes) -> Json:
    """Return how far a function was, from its checkpoint of format 3. That was its kept state alone."""
    from ..storage.tensors import from_bytes

    saved = from_bytes(content, "the checkpoint")
    return {"reports": saved["yields"], "recorded": saved["yields"], "seconds": saved["seconds"]}


def trainable_history(file: Path, given: Json) -> Json | None:
    """Read history.json in a trainable's checkpoint. Format 2 had none, which gives None.

    Format 3 left keys out of the config that the run was last given. They are taken from the one `given` now.
    """

    def completed(stored: Any, now: Any, key: str = "") -> Any:
        if not (isinstance(stored, dict) and isinstance(now, dict)) or key.endswith("_options"):
            return stored
        return now | {name: completed(value, now.get(name), name) for name, value in stored.items()}

    history: Json | None = json.loads(file.read_text()) if file.exists() else None
    if history is None or "format" in history:
        return history
    return history | {"given": completed(history["given"], given)}
