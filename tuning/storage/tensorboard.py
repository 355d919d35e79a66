"""A trial as a TensorBoard run: scalars against samples, and its settings for the HParams tab.

The bytes follow from the journal alone and only ever grow, so a file can be completed after any crash and no
point stands twice. HParams reads a run's settings once, so they are written at its end, when its state is known.
"""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from .trial import Trial

SCALARS = ("value", "train_objective", "tracker_error", "lr", "alpha", "beta", "stage")


def run_name(trial: Trial) -> str:
    method = trial.point["method"].replace(":", ".")  # Windows allows no colon in a folder's name
    return f"{method}-{trial.number:04d}" + (f"-seed{trial.config['seed']}" if trial.rerun else "")


def file_name(trial: Trial) -> str:
    return f"tensorboard/{run_name(trial)}/events.out.tfevents.0.msvr"


def _hparams(tag: str, **info: Any) -> Summary:
    data = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info))
    return Summary(value=[Summary.Value(tag=tag, metadata=data, tensor=metadata.NULL_TENSOR)])


def _start(trial: Trial, began: float) -> Summary:
    info = plugin_data_pb2.SessionStartInfo(group_name=run_name(trial), start_time_secs=began)
    for key, value in (trial.point | {"state": trial.state, "seed": trial.config["seed"]}).items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            info.hparams[key].number_value = value
        else:
            info.hparams[key].string_value = value if isinstance(value, str) else json.dumps(value)
    return _hparams(metadata.SESSION_START_INFO_TAG, session_start_info=info)


def _columns(numeric: Mapping[str, bool], metric: str) -> Summary:
    """Without these, HParams would list each rate twice: as a setting, and as a curve."""
    kinds = {"state": False, "method": False, "rule": False, **numeric, "seed": True}
    settings = [
        api_pb2.HParamInfo(name=name, type=api_pb2.DATA_TYPE_FLOAT64 if number else api_pb2.DATA_TYPE_STRING)
        for name, number in kinds.items()
    ]
    metrics = [api_pb2.MetricInfo(name=api_pb2.MetricName(tag=metric))]
    return _hparams(metadata.EXPERIMENT_TAG, experiment=api_pb2.Experiment(hparam_infos=settings, metric_infos=metrics))


def _events(trial: Trial, metric: str, numeric: Mapping[str, bool], several_shapes: bool) -> Iterator[Event]:
    if not trial.evaluations and trial.state == "running":
        return  # its start is not known yet, and bytes that are written cannot change
    now = trial.evaluations[0]["began"] if trial.evaluations else 0.0
    yield Event(wall_time=now, file_version="brain.Event:2")
    start = _start(trial, now)
    for evaluation in trial.evaluations:
        now = evaluation["ended"]
        for index, row in enumerate(evaluation["rows"]):
            scalars = {f"{row['shape']}/{name}" if several_shapes else name: row[name] for name in SCALARS}
            if several_shapes and index == 0 and evaluation["value"] is not None:
                scalars["value"] = evaluation["value"]
            values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
            yield Event(wall_time=now, step=row["samples"], summary=Summary(value=values))
    if trial.state != "running":
        yield Event(wall_time=now, summary=_columns(numeric, metric))
        yield Event(wall_time=now, summary=start)
        if trial.value is not None:
            final = Summary(value=[Summary.Value(tag=tag, simple_value=trial.value) for tag in ("Final value", metric)])
            yield Event(wall_time=now, step=trial.evaluations[-1]["rows"][0]["samples"], summary=final)
        status = api_pb2.STATUS_SUCCESS if trial.state in ("complete", "pruned") else api_pb2.STATUS_FAILURE
        info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=now)
        yield Event(wall_time=now, summary=_hparams(metadata.SESSION_END_INFO_TAG, session_end_info=info))


def event_file(trial: Trial, metric: str, numeric: Mapping[str, bool], *, several_shapes: bool) -> bytes:
    """`numeric` has the study's settings, and whether each is a number."""
    file = io.BytesIO()
    writer = RecordWriter(file)
    for event in _events(trial, f"final {metric}" if metric in SCALARS else metric, numeric, several_shapes):
        writer.write(event.SerializeToString(deterministic=True))
    return file.getvalue()
