"""`msvr status` and `msvr stop`, for a study that another process runs, perhaps on another host."""

import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from ..errors import InputError, StudyError
from ..storage import locations
from ..storage.live import KEYS, live_at, read_status
from ..wording.edits import as_text

#: The seconds for which `stop` waits to see its effect.
PATIENCE = 60.0
#: The seconds for which `stop` looks for a driver. One that has just been started needs about one to show itself.
STARTUP = 3.0
MOST_LISTED = 20
_GO_ON = "the same `msvr tune` command goes on from here"
_ADVICE = {
    "died": f"its driver is gone, and {_GO_ON}",
    **dict.fromkeys(("interrupted", "stopped", "out of time"), _GO_ON),
}


def _from_record(location: str | Path) -> dict[str, Any]:
    """Work out the status of a folder that has no status.json. Which trials are running stays unknown."""
    from ..config import LISTED, as_list  # these take a while to import
    from ..config.nested import NestedSpace
    from ..record import schema
    from ..record.files import read_manifest, read_summary

    study, summary = read_manifest(location), read_summary(location)
    rivals = 1
    for key in (study.get("compare") or {}).get("by", ()):
        choices = study.get(LISTED.get(key, "")) or NestedSpace(study["space"]).domains().get(key)
        rivals *= len(as_list(choices))
    counts = schema.counts_by_state(summary.get("trials", {}))
    ended, best = summary.get("status") == "finished", summary.get("best_trial")
    return dict.fromkeys(KEYS) | {
        "status": summary.get("status", "running"),
        **{key: study["record"][key] for key in ("metric", "mode")},
        "trials": counts,
        "planned": sum(counts.values()) if ended else study["budget"]["trials"] * rivals,
        "running": [],
        "best": None if best is None else {"trial": best, "value": summary["val"]},
    }


def status(location: str | Path) -> dict[str, Any]:
    """Return how far the study in this folder or at this URI is. docs/steering.md lists the keys."""
    found = read_status(location) or _from_record(location)
    try:
        alive = found["status"] == "running" and live_at(location).has_driver(found["host"])
    except OSError as error:
        raise InputError(f"cannot read {locations.shown(location)}: {locations.shown(str(error))}") from None
    if found["status"] == "running" and not alive:
        found = read_status(location) or _from_record(location)  # it may have ended just now
        if found["status"] == "running":
            return found | {"status": "died", "seconds_left": None}
    if found["seconds_left"] is not None:
        found["seconds_left"] = max(0.0, found["seconds_left"] - (time.time() - found["updated"]))
    return found


def _wait_for_driver(location: str | Path) -> None:
    """Return as soon as a driver runs, or after `STARTUP` seconds if none does."""
    deadline = time.monotonic() + STARTUP
    while time.monotonic() < deadline:
        if read_status(location) and status(location)["status"] == "running":
            return
        time.sleep(STARTUP / 20)


def stop(location: str | Path, trial: int | None = None, *, wait: bool = True) -> str:
    """Ask the driver to end the study with a full record, or to end one trial. Return what happened, in words."""
    if wait and trial is None:
        _wait_for_driver(location)
    found, live, place = status(location), live_at(location), locations.shown(location)
    is_running = found["status"] == "running"
    if trial is None and not is_running:
        return f"There is nothing to stop: the status of {place} is {found['status']}."
    numbers = [each["trial"] for each in found["running"] if not each.get("rerun")]
    if trial is not None and trial not in numbers:
        others = f"those that are: {', '.join(map(str, numbers[:MOST_LISTED]))}" if numbers else "none is"
        raise InputError(f"trial {trial} of {place} is not running; {others}")
    try:
        live.request_stop(trial)
    except OSError as error:
        raise StudyError(f"cannot write to {place}: {locations.shown(error.strerror or str(error))}") from None
    if not is_running:
        return f"No driver is running, so trial {trial} will be stopped when the study goes on."

    def has_ended() -> bool:
        if trial is not None:
            return trial not in live.stop_requests()
        posted = read_status(location)
        return not live.has_driver(posted["host"] if posted and posted["status"] == "running" else None)

    deadline = time.monotonic() + (PATIENCE if wait else 0)
    while not (ended := has_ended()) and time.monotonic() < deadline:
        time.sleep(live.interval / 3)
    if not ended:
        return "The driver has been asked, and has not finished yet; `msvr status` shows when it has."
    return f"The study has stopped; {_GO_ON}." if trial is None else f"Trial {trial} has ended."


def _trial_text(entry: dict[str, Any], metric: str) -> str:
    value = "no value yet" if entry["value"] is None else f"{metric} {entry['value']:.5g}"
    return f"trial {entry['trial']}" + (f" on seed {entry['seed']}" if entry.get("rerun") else "") + f", {value}"


def lines(found: dict[str, Any]) -> Iterator[str]:
    """Yield a status as the terminal shows it."""
    state, running = found["status"], found["running"]
    where = f" on {found['host']}" if state == "running" and found["host"] else ""
    yield f"Status:  {state}{where}" + (f"; {_ADVICE[state]}" if state in _ADVICE else "")
    if found["planned"] is None:  # a new study's driver is still loading
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in found["trials"].items() if count)
    ended = f"{sum(found['trials'].values()):,} of {found['planned']:,} have ended"
    yield f"Trials:  {ended}" + (f" ({counts})" if counts else "")
    if best := found["best"]:
        settings = f", with {as_text(best['settings'])[1:-1]}" if "settings" in best else ""
        yield f"Best:    {_trial_text(best, found['metric'])}{settings}"
    if found["seconds_left"] is not None:
        yield f"Left:    about {timedelta(seconds=round(found['seconds_left']))}"
    title = "Running:" if state == "running" else "Waiting:"
    for entry in running[:MOST_LISTED]:
        yield f"{title:9}{_trial_text(entry, found['metric'])}, at evaluation {entry['evaluations']}"
        title = ""
    if len(running) > MOST_LISTED:
        yield f"{'':9}and {len(running) - MOST_LISTED:,} more"
