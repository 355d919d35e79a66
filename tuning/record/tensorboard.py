"""A trial as a TensorBoard run: scalars against samples, and its settings for the HParams tab.

The bytes follow from the journal alone and only ever grow, so a file can be completed after any crash and no
point stands twice. HParams reads a run's settings once, so they are written at its end, when its state is known.
"""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from ..config.scales import scale_of
from .credit import warm_name
from .pictures import Picture
from .schema import setting_column
from .trial import WARM_STAGE, Trial

SCALARS = ("value", "train_objective", "tracker_error", "lr", "alpha", "beta", "stage")
#: HParams starts with five columns shown: those marked as differing, and then others by the alphabet.
SHOWN = ("rung", "earned_by", "objective", "method", "state", "lr", "rule", "alpha")

Scalars = Mapping[str, float | None]


def _file_name(run: str) -> str:
    return f"tensorboard/{run}/events.out.tfevents.0.msvr"


def curve_name(metric: str, warm_objective: str | None = None) -> str:
    """Name the tag of a metric's curve. It differs from the metric's bare name, which is the final value's tag."""
    label = scale_of(metric).label
    name = f"{label} curve" if label == metric else label
    return f"{name}, by {warm_name(warm_objective)}" if warm_objective else name


def _hparams(tag: str, **info: Any) -> Summary:
    data = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info))
    return Summary(value=[Summary.Value(tag=tag, metadata=data, tensor=metadata.NULL_TENSOR)])


class _Run(NamedTuple):
    """What TensorBoard shows of a trial."""

    name: str
    #: Each has its wall time, its step, and its numbers by their tags.
    points: list[tuple[float, int, Scalars]]
    #: The step at which the `finals` stand.
    last_step: int
    finals: Scalars
    settings: Mapping[str, Any]
    #: The study's columns in HParams, and whether each is a number; and those that are shown at first.
    numeric: Mapping[str, bool]
    shown: Sequence[str]


def _start(run: _Run, began: float) -> Summary:
    info = plugin_data_pb2.SessionStartInfo(group_name=run.name, start_time_secs=began)
    for key, value in run.settings.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            info.hparams[key].number_value = value
        else:
            info.hparams[key].string_value = value if isinstance(value, str) else json.dumps(value)
    return _hparams(metadata.SESSION_START_INFO_TAG, session_start_info=info)


def _columns(run: _Run) -> Summary:
    """Declare the columns of HParams. Otherwise it would list each rate twice: as a setting, and as a curve."""
    shown = [name for name in run.shown if name in run.numeric][:5]
    settings = [
        api_pb2.HParamInfo(
            name=name, type=api_pb2.DATA_TYPE_FLOAT64 if number else api_pb2.DATA_TYPE_STRING, differs=name in shown
        )
        for name, number in run.numeric.items()
    ]
    metrics = [api_pb2.MetricInfo(name=api_pb2.MetricName(tag=tag)) for tag in run.finals]
    return _hparams(metadata.EXPERIMENT_TAG, experiment=api_pb2.Experiment(hparam_infos=settings, metric_infos=metrics))


def _scalars(values: Scalars) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in values.items() if x is not None])


def _events(trial: Trial, run: _Run) -> Iterator[Event]:
    if not trial.evaluations and trial.state == "running":
        return  # its start is not known yet, and bytes that are written cannot change
    began = now = trial.evaluations[0]["began"] if trial.evaluations else 0.0
    yield Event(wall_time=now, file_version="brain.Event:2")
    for now, step, scalars in run.points:
        yield Event(wall_time=now, step=step, summary=_scalars(scalars))
    if trial.state != "running":
        yield Event(wall_time=now, summary=_columns(run))
        yield Event(wall_time=now, summary=_start(run, began))
        if trial.value is not None:
            yield Event(wall_time=now, step=run.last_step, summary=_scalars({"Final value": trial.value, **run.finals}))
        status = api_pb2.STATUS_FAILURE if trial.state in ("diverged", "failed") else api_pb2.STATUS_SUCCESS
        info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=now)
        yield Event(wall_time=now, summary=_hparams(metadata.SESSION_END_INFO_TAG, session_end_info=info))


def _as_bytes(events: Iterable[Event]) -> bytes:
    file = io.BytesIO()
    writer = RecordWriter(file)
    for event in events:
        writer.write(event.SerializeToString(deterministic=True))
    return file.getvalue()


def _points(trial: Trial, metric: str, several_shapes: bool) -> Iterator[tuple[float, int, Scalars]]:
    for evaluation in trial.evaluations:
        for index, row in enumerate(evaluation["rows"]):
            scalars = {f"{row['shape']}/{name}" if several_shapes else name: row[name] for name in SCALARS}
            if index == 0:
                curve = curve_name(metric, trial.warm_objective if row["stage"] == WARM_STAGE else None)
                scalars |= dict.fromkeys(("value", curve), evaluation["value"] if several_shapes else row["value"])
            yield evaluation["ended"], row["samples"], scalars


def solver_run(trial: Trial, metric: str, numeric: Mapping[str, bool], *, several_shapes: bool) -> tuple[str, bytes]:
    """Return the name and the content of the file for a trial of our solver.

    `numeric` has the study's settings, and says whether each is a number.
    """
    name = trial.run_name("objective", "method")
    finals = {f"final {metric}" if metric in SCALARS else metric: trial.value}
    finals |= {f"own {metric}": trial.own_value} if "warm_start" in numeric else {}
    settings = trial.point | {"state": trial.state, "seed": trial.config["seed"]}
    if trial.rung is not None:
        settings["rung"], numeric = trial.rung, {"rung": True, **numeric}
    if trial.earned_by:
        settings["earned_by"] = warm_name(trial.earned_by) if trial.kept_warm_start else trial.earned_by
    columns = {"state": False, "method": False, "rule": False, **numeric, "seed": True}
    columns |= {"earned_by": False} if "objective" in columns else {}
    points = list(_points(trial, metric, several_shapes))
    last_step = trial.evaluations[-1]["rows"][0]["samples"] if trial.evaluations else 0
    return _file_name(name), _as_bytes(_events(trial, _Run(name, points, last_step, finals, settings, columns, SHOWN)))


def pictures_run(winner: Trial, pictures: Sequence[Picture]) -> tuple[str, bytes]:
    """Return the name and the content of the file with a winner's pictures. A later winner gets a run of its own."""
    images = [Summary.Value(tag=title, image=Summary.Image(encoded_image_string=png)) for title, png in pictures]
    now = winner.evaluations[-1]["ended"]
    events = Event(wall_time=now, file_version="brain.Event:2"), Event(wall_time=now, summary=Summary(value=images))
    return _file_name(f"winner-{winner.number:04d}"), _as_bytes(events)


def common_run(trial: Trial, metric: str, numeric: Mapping[str, bool]) -> tuple[str, bytes]:
    """Return the name and the content of the file for a trial of any other workload. A step is an evaluation."""
    name = f"trial-{trial.run_name()}"
    points = [(each["ended"], row["evaluation"], row["numbers"]) for each in trial.evaluations for row in each["rows"]]
    last_step = points[-1][1] if points else 0
    settings = {setting_column(key): value for key, value in trial.called_with.items()} | {"state": trial.state}
    columns = {"state": False, **{setting_column(key): number for key, number in numeric.items()}, "seed": True}
    run = _Run(name, points, last_step, {f"final {metric}": trial.value}, settings, columns, list(columns))
    return _file_name(name), _as_bytes(_events(trial, run))
