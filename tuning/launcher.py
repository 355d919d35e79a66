"""What a launcher runs on a cluster's head node. Launchers that users have written to disk import it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from .cli import main
from .console import say
from .errors import InputError
from .storage import job_files


def launch(files: Mapping[str, bytes], out: str) -> None:
    """Run the study among `files`. A relative `out` starts at the home folder."""
    os.chdir(Path.home())
    try:
        study = job_files.unpack(files) / "study.yaml"
    except InputError as error:
        say(f"error: {error}")
        sys.exit(2)
    job_files.announce(out)
    sys.argv = ["msvr", "tune", str(study), f"--out={out}", "--address=auto", *sys.argv[1:]]
    main()
