"""The ways in which a command can end badly."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input, found before any work is lost. Exit code 2."""


class UserCodeError(InputError):
    """The user's own function raised. With other options it may not, so in a study this fails one trial."""


class StudyError(RuntimeError):
    """A study or run that ended without a result. Exit code 1."""


class Interrupted(BaseException):
    """A signal ended the work, and the same command resumes it. Exit code 130 or 143."""

    def __init__(self, code: int) -> None:
        super().__init__("interrupted; run the same command again to go on")
        self.code = code


@contextmanager
def exit_is_failure() -> Iterator[None]:
    """For work that runs the user's code, whose `sys.exit(0)` must not pass for success."""
    try:
        yield
    except SystemExit as error:
        raise StudyError(f"your own code called sys.exit({error.code!r}), so there is no result") from error


def describe(error: BaseException) -> str:
    """An exception as one line of bounded length."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:1000]


def cause(error: BaseException) -> str:
    """The last line of an error from another process, whose text is a whole traceback."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[:300]


def is_out_of_memory(error: BaseException) -> bool:
    """torch is not imported for this, and its CPU allocator raises a plain RuntimeError."""
    of_torch = ("can't allocate memory", "CUDA error: out of memory", "CUDA out of memory", "_STATUS_ALLOC_FAILED")
    of_nccl = ("'out of memory'", "Failed to CUDA calloc", "Failed to CUDA malloc", "Failed to CUDA host alloc")
    named = type(error).__name__ == "OutOfMemoryError"
    return named or isinstance(error, MemoryError) or any(sign in str(error) for sign in (*of_torch, *of_nccl))


def spoils_process(error: BaseException) -> bool:
    """Whether later work in this process may fail for it: memory may have leaked, or CUDA's context be broken."""
    of_gpu = type(error).__name__ == "AcceleratorError" or "CUDA error" in str(error) or "NCCL" in str(error)
    return of_gpu or is_out_of_memory(error)
