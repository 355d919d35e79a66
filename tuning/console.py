"""Messages for the person at the terminal. Results go to standard output; all else comes through here."""

import re
import sys
from contextlib import suppress


def printable(text: object) -> str:
    """Return a text as one line of valid UTF-8 with no control characters, so that it cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text)).encode(errors="backslashreplace").decode()


def say(text: object) -> None:
    """Print one line to standard error."""
    with suppress(OSError):  # a terminal that has gone must not stop a study from saving itself
        print(printable(text), file=sys.stderr, flush=True)
