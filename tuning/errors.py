"""The ways in which a command can end badly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Bad input, found before any work is lost. Exit code 2."""


class UserCodeError(InputError):
    """The user's own function raised. With other options it may not, so in a study this fails one trial."""


class StudyError(RuntimeError):
    """A study or run that ended without a result. Exit code 1."""


class FolderLost(StudyError):
    """The folder of results was moved, or another driver has taken it over. Nothing more may be written there."""


class Interrupted(BaseException):
    """A signal ended the work, and the same command resumes it. Exit code 130 or 143."""

    def __init__(self, code: int) -> None:
        super().__init__("interrupted; run the same command again to go on")
        self.code = code


@contextmanager
def exit_is_failure() -> Iterator[None]:
    """Turn a `sys.exit` in the user's code into an error, so that `sys.exit(0)` does not pass for success."""
    try:
        yield
    except SystemExit as error:
        raise StudyError(f"your own code called sys.exit({error.code!r}), so there is no result") from error


def encodable(content: Any) -> Any:
    """Return a text, or dicts and lists with texts, with a backslash escape for each character that UTF-8 lacks.

    Python reads a file name that is not UTF-8 into such characters, and no table or JSON file can hold them.
    """
    if isinstance(content, str):
        return content.encode(errors="backslashreplace").decode()
    if isinstance(content, dict):
        return {encodable(key): encodable(value) for key, value in content.items()}
    if isinstance(content, list):
        return [encodable(item) for item in content]
    return content


def describe(error: BaseException) -> str:
    """Return an exception's type and text as one line of bounded length."""
    return str(encodable(" ".join(f"{type(error).__name__}: {error}".split())[:1000]))


def cause(error: BaseException) -> str:
    """Return the last line of an error from another process, whose text is a whole traceback."""
    text = str(error).strip() or type(error).__name__
    return str(encodable(text.splitlines()[-1].strip()[:300]))


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether memory ran out. This goes by the text, since torch often raises a plain RuntimeError."""
    of_torch = ("can't allocate memory", "CUDA error: out of memory", "CUDA out of memory", "_STATUS_ALLOC_FAILED")
    of_nccl = ("'out of memory'", "Failed to CUDA calloc", "Failed to CUDA malloc", "Failed to CUDA host alloc")
    named = type(error).__name__ == "OutOfMemoryError"
    return named or isinstance(error, MemoryError) or any(sign in str(error) for sign in (*of_torch, *of_nccl))


def spoils_process(error: BaseException) -> bool:
    """Tell whether an error may fail later work in its process, by leaked memory or a broken CUDA context."""
    of_gpu = type(error).__name__ == "AcceleratorError" or "CUDA error" in str(error) or "NCCL" in str(error)
    return of_gpu or is_out_of_memory(error)
