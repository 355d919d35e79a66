"""`msvr submit`: runs a launcher as a Ray job, and follows it."""

import asyncio
import logging
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..console import printable, say
from ..errors import InputError, Interrupted, StudyError, cause
from ..storage import job_files
from ..storage.locations import shown
from .address import NO_TOKEN, reach
from .cluster import prepare_environment

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient


def _client(address: str) -> "JobSubmissionClient":
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address takes the URL of the Ray dashboard, as in http://HOST:8265, not {shown(address)}")
    reach(address).close()
    prepare_environment()
    os.environ["RAY_API_SERVER_ADDRESS"] = address  # Ray prefers this, and RAY_ADDRESS, to an address that it is given
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)
    try:
        client = JobSubmissionClient(address)
    except AuthenticationError:
        raise InputError(NO_TOKEN.format(shown(address))) from None
    except (OSError, RuntimeError, KeyError):
        raise InputError(f"{shown(address)} is not a Ray dashboard; that is on port 8265 by default") from None
    return client


async def _follow(client: "JobSubmissionClient", job: str) -> str:
    """Print the job's log until the job ends, and return it."""
    printed = 0
    async for text in client.tail_job_logs(job):
        print(text, end="", file=sys.stderr, flush=True)
        printed += len(text)
    while not client.get_job_status(job).is_terminal():
        await asyncio.sleep(1)
    log: str = client.get_job_logs(job)
    print(log[printed:], end="", file=sys.stderr, flush=True)
    return log


def submit(script: str, address: str) -> int:
    """Run a script as a job, and return its exit code. It goes on if this process or its connection ends first."""
    client = _client(address)
    from aiohttp import ClientError

    with tempfile.TemporaryDirectory(prefix="msvr-job-") as upload:
        (Path(upload) / "launch.py").write_bytes(script.encode())
        try:
            environment = {"working_dir": upload, "env_vars": {job_files.FOLLOWED: "1"}}
            job = client.submit_job(entrypoint="python launch.py", runtime_env=environment)
        except (OSError, RuntimeError) as error:
            raise StudyError(f"{shown(address)} did not take the job: {shown(cause(error))}") from None
    which = f"{job} --address {shlex.quote(shown(address))}"
    goes_on = f"follow it with `ray job logs -f {which}`, or stop it with `ray job stop {which}`"
    say(f"submitted {job}; it goes on if you leave")
    try:
        log = asyncio.run(_follow(client, job))
        place, info = job_files.announced(log), client.get_job_info(job)
    except Interrupted as interrupted:
        say(f"the job goes on; {goes_on}")
        return interrupted.code
    except (OSError, RuntimeError, ClientError) as error:
        raise StudyError(f"lost touch with the job ({shown(cause(error))}); {goes_on}") from None
    if place and info.driver_exit_code != 2:  # bad input leaves no results
        print(printable(f"Results: {place}" + ("" if "://" in place else " (on the cluster)")))
    if info.status == "STOPPED":
        say("the job was stopped; run the same command again to go on")
        return 143
    if info.driver_exit_code is None:
        raise StudyError(f"the job did not run to its end: {cause(RuntimeError(info.message))}")
    return 128 - info.driver_exit_code if info.driver_exit_code < 0 else info.driver_exit_code
