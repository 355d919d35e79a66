"""`msvr train` over several processes: those that `torchrun` has started, or our own on this machine.

Our own are this module, run as a program. When one fails, all are ended, and new ones go on from the checkpoint.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.errors import SettingError
from msvr.datasets.spec import DataError

from ..backends.dispatcher import DEATHS
from ..backends.on_ray import pickled_functions
from ..config import RunConfig, functions
from ..console import say
from ..errors import InputError, StudyError, describe, exit_is_failure
from ..record.files import read_summary
from ..storage import locations
from ..training import process_group, user_code
from ..training.devices import pick_device
from . import one_run


def _device(name: str, local_rank: int) -> torch.device:
    if pick_device(name).type == "cpu":
        return torch.device("cpu")
    if name not in ("auto", "cuda"):
        raise InputError("each process takes a GPU of its own; give --device cuda, and set CUDA_VISIBLE_DEVICES")
    return one_run.checked_device(f"cuda:{local_rank}")


def as_one_of_torchrun(content: dict[str, Any], path: Path, device: str, wait_minutes: float) -> dict[str, Any]:
    """Train as one of the processes that `torchrun` has started, and return the summary."""
    own, where = not distributed.is_initialized(), _device(device, int(os.environ["LOCAL_RANK"]))
    if own:
        process_group.join(where, wait_minutes)
    try:
        summary = one_run.attempt(content, path, where, distributed.get_rank())
    except LostProcess as error:
        raise StudyError(f"{error}; the same command goes on from the checkpoint") from None
    except one_run.TooLarge as error:
        raise StudyError(f"{error.reason}; go on with --set solver.micro_batch={error.micro_batch}") from None
    if own:
        distributed.destroy_process_group()
    return summary


def start(
    content: dict[str, Any], run: RunConfig, path: Path, device: str, processes: int, wait_minutes: float
) -> dict[str, Any]:
    """Train in so many new processes, start them again if one is lost, and return the summary."""
    if pick_device(device).type == "cuda" and processes > torch.cuda.device_count():
        raise InputError(f"{processes} processes need as many GPUs, and there are {torch.cuda.device_count()}")
    code = pickled_functions(run) if user_code.in_memory(run) else None
    job = {"path": path, "device": device, "processes": processes, "wait": wait_minutes, "functions": code}
    job |= {"threads": max(1, torch.get_num_threads() // processes), "sys.path": sys.path}
    deaths, progress = 0, None
    while (error := _attempt(job | {"content": content})) is not None:
        if isinstance(error, one_run.TooLarge):
            content = one_run.with_micro_batch(content, error)
            continue
        if not isinstance(error, LostProcess):
            raise error
        before, progress = progress, locations.read(path, "steps.parquet")
        deaths = deaths + 1 if progress == before else 1
        if deaths >= DEATHS:
            raise StudyError(f"the run lost a process {DEATHS} times with no progress: {error}")
        say(f"lost a process: {error}")
    return read_summary(path)


def _attempt(job: dict[str, Any]) -> Exception | None:
    """Start the processes, and return the first one's failure, if any fails."""
    with tempfile.TemporaryDirectory(prefix="msvr-train-") as name, ExitStack() as stack:
        scratch, children = Path(name), []
        (scratch / "job").write_bytes(pickle.dumps(job))
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        for rank in range(job["processes"]):
            command = [sys.executable, "-P", "-m", __name__, name, str(rank)]
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=loopback | dict(os.environ), start_new_session=True
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        codes = _wait_for_result_or_failure(children)
        if codes[0] == 0:  # it has written the result
            return None
        failures: list[Exception] = [pickle.loads(file.read_bytes()) for file in scratch.glob("failure-*")]
        failures.append(LostProcess(f"one has ended with the code {next(filter(None, codes))}"))
        causes = [error for error in failures if not isinstance(error, LostProcess)]  # the others may follow from them
        return (causes or failures)[0]


def _wait_for_result_or_failure(children: list["subprocess.Popen[bytes]"]) -> list[int | None]:
    """Return the exit codes so far, as soon as the first process has ended or any has failed."""
    while True:
        codes = [child.poll() for child in children]
        if codes[0] is not None or any(codes):
            return codes
        time.sleep(0.05)


def _end_with_parent() -> None:
    """Exit as soon as the parent, which holds our standard input, is gone."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main(scratch: Path, rank: int) -> int:
    """Do the job in `scratch` as one of its processes, leave any failure there, and return the exit code."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    job = pickle.loads((scratch / "job").read_bytes())
    sys.path[:] = job["sys.path"]
    torch.set_num_threads(job["threads"])
    try:
        with exit_is_failure():
            functions.registered.update(pickle.loads(job["functions"]) if job["functions"] else {})
            device = _device(job["device"], rank)
            place = {"init_method": (scratch / "store").as_uri(), "rank": rank, "world_size": job["processes"]}
            process_group.join(device, job["wait"], **place)
            one_run.attempt(job["content"], job["path"], device, rank)
        return 0
    except (InputError, SettingError, DataError, StudyError, LostProcess) as error:
        failure: Exception = error
    except OSError as error:
        failure = StudyError(f"cannot write to {job['path']}: {error.strerror or error}")
    except Exception as error:  # as when the processes cannot join
        failure = LostProcess(describe(error))
    if rank and not isinstance(failure, LostProcess):
        time.sleep(1)  # the first process often meets the same, and may have something to write
    (scratch / f"writing-{rank}").write_bytes(pickle.dumps(failure))
    (scratch / f"writing-{rank}").rename(scratch / f"failure-{rank}")
    return 1


if __name__ == "__main__":
    exit_code = _main(Path(sys.argv[1]), int(sys.argv[2]))
    sys.stdout.flush()
    os._exit(exit_code)  # a group that has lost a process can hang as it is torn down
