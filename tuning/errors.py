"""The ways in which a command can end badly."""


class InputError(ValueError):
    """Bad input, found before any work is lost. Exit code 2."""


class StudyError(RuntimeError):
    """A study or run that ended without a result. Exit code 1."""


class Interrupted(BaseException):
    """A signal ended the work, and the same command resumes it. Exit code 130 or 143."""

    def __init__(self, code: int) -> None:
        super().__init__("interrupted; run the same command again to go on")
        self.code = code


def describe(error: BaseException) -> str:
    """An exception as one line of bounded length."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:1000]


def cause(error: BaseException) -> str:
    """The last line of an error from another process, whose text is a whole traceback."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[:300]
