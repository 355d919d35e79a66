"""Runs one trial of the user's function or command as a child process, and turns its reports into evaluations."""

import math
import shutil
import signal
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

from ...errors import describe
from ...training.orders import CHECKPOINT_RATE, CHECKPOINT_SECONDS, Evaluation, Order, Outcome
from . import checkpoints, reading
from .curve import Row, TrialCurve
from .launch import Report
from .process import ForkServer, TrialProcess
from .program import Program
from .trial_folder import LOG, TUNE_CHECKPOINT, files_in

#: The most numbers that one report may have.
MOST_NUMBERS = 200
#: With no evaluation to send, a worker still answers after so many seconds, so that its trial can be ended.
#: It is a tenth of the trial's age, within these bounds.
ANSWER_SECONDS = (0.5, 3.0)


def _fault_of(report: Report, metric: str, who: str) -> str | None:
    """Say why a report cannot be recorded, if it cannot. `who` is the subject and verb of that sentence."""
    numbers = report.numbers
    if metric not in numbers:
        others = f"; its numbers are {', '.join(numbers)[:200]}" if numbers else f", but {report.shown}"
        return f"{who} no number named {metric}{others}"
    if not math.isfinite(numbers[metric]):
        return f"{who} {numbers[metric]} as {metric}"
    if len(numbers) > MOST_NUMBERS:
        return f"{who} {len(numbers):,} numbers at once, and at most {MOST_NUMBERS} are kept"
    return None


def _how_it_exited(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if code == -signal.SIGKILL else "")


class FunctionWorker:
    """Its trial runs in the study's folder if this machine sees that. Otherwise its log and files go to the driver."""

    def __init__(
        self, order: Order, program: Program, device: object, node: str = "local", gpu: str = "", rank: object = None
    ) -> None:
        """The user's code picks its own device, among the GPUs that are named in `gpu`."""
        ((self._trial, self._run),) = order.runs.items()
        self._program, self._place, self._name = program, (node, gpu), order.folder
        self._server = ForkServer.take(program.libraries)
        self._scratch = Path(tempfile.mkdtemp(dir=self._server.scratch))
        home = order.study_folder and order.study_folder.path_if_here()
        self._is_at_home, self._folder = bool(home), (home or self._scratch) / order.folder

        self._curve, self._saved_curve, saved = TrialCurve(), None, None
        if order.checkpoint:
            self._saved_curve = checkpoints.unpack(order.checkpoint, saved := self._scratch / "checkpoint")
        self._save_after = max(CHECKPOINT_SECONDS, len(order.checkpoint or b"") / CHECKPOINT_RATE)
        launch = program.launch(self._run, self._folder, gpu, self._scratch, saved, self._save_after)
        read_line = partial(reading.in_line, metric=program.metric, pattern=program.pattern)
        self._process = TrialProcess(self._server, launch, read_line if program.command else None)

        #: The rows that are yet to be sent; how many have been, and their seconds.
        self._rows: deque[Row] = deque()
        self._sent, self._sent_seconds = 0, 0.0
        self._seconds_before = self._unsent_cpu_seconds = 0.0
        #: The checkpoint that is yet to be sent, and the time before which no other of Tune's is.
        self._checkpoint: bytes | None = None
        self._next_checkpoint = 0.0
        #: Its last report is in, and is sent together with its end.
        self._is_complete = False
        self._is_dropped = False
        self._error: str | None = None

    def keep(self, members: list[int]) -> None:
        if not members:
            self._is_dropped = True
            self._rows.clear()
            self._process.end()

    def advance(self) -> Outcome:
        """Wait for the next evaluation or the trial's end, but not for long."""
        outcome, process = Outcome(*self._place, alive=True), self._process
        age = time.monotonic() - (process.began or math.inf)
        deadline = time.monotonic() + min(max(ANSWER_SECONDS[0], age / 10), ANSWER_SECONDS[1])
        while not (self._has_row_to_send() or process.is_over) and (left := deadline - time.monotonic()) > 0:
            process.go_on(self._save_after)
            if report := process.poll(left):
                self._take(report)
            self._check_time()
        if process.is_over and not self._is_dropped:
            self._resume_if(bool(process.returned and process.returned.has_resumed))
            self._rows += self._curve.flush()
            self._is_complete |= self._failure()[0] is None
        if self._has_row_to_send() or (process.is_over and self._rows):
            self._send_row(outcome)
        if not self._is_at_home and (output := process.new_output()):
            outcome.logs = {f"{self._name}/{LOG}": output}
        if process.is_over and not self._rows and not (outcome.members and self._failure()[0]):
            self._finish(outcome)
        outcome.ended = time.time()
        return outcome

    def _has_row_to_send(self) -> bool:
        return len(self._rows) > self._is_complete

    def _resume_if(self, has_resumed: bool) -> None:
        """Go on from the checkpoint's curve, if the function has loaded that before its first report."""
        if has_resumed and self._saved_curve:
            self._curve, self._sent = self._saved_curve, self._saved_curve.recorded
            self._seconds_before = self._sent_seconds = self._curve.seconds
        self._saved_curve = None

    def _take(self, report: Report) -> None:
        self._resume_if(report.has_resumed)
        program, curve = self._program, self._curve
        if curve.reports >= self._run["budget"]["evaluations"]:  # it was let go on, since its end may save a model
            for row in list(self._rows)[-1:]:
                row["cut"] = True
            self._is_complete = True
            self._process.end()
            return
        who = "the command printed" if program.command else "the function yielded"
        if fault := _fault_of(report, program.metric, who):
            self._fail(fault)
            return
        value = report.numbers[program.metric]
        numbers = {name: number if math.isfinite(number) else None for name, number in report.numbers.items()}
        row = {"seed": self._run["seed"], "value": value, "numbers": numbers}
        self._rows += curve.add(row, program.sign * value, report.seconds)
        self._unsent_cpu_seconds += report.cpu_seconds
        try:
            self._keep_checkpoint(report)
        except OSError as error:
            self._fail(f"its checkpoint cannot be kept: {describe(error)}")
        if report.is_returned or report.is_done or curve.reports >= self._run["budget"]["evaluations"]:
            self._is_complete = True
            self._rows += curve.flush()
        if report.is_done:
            self._process.end()

    def _keep_checkpoint(self, report: Report) -> None:
        """Get a checkpoint ready for the driver. Every small one of Tune's goes there, and large ones less often."""
        files = {checkpoints.KEPT_STATE: report.state} if report.state else {}
        if report.checkpoint:
            copy = self._copy_to_folder(Path(report.checkpoint))
            if time.monotonic() >= self._next_checkpoint:
                files |= {f"{checkpoints.TUNE}/{name}": content for name, content in files_in(copy).items()}
        if files:
            self._checkpoint = checkpoints.packed(self._curve, files)
            pause = len(self._checkpoint) / CHECKPOINT_RATE
            self._next_checkpoint = time.monotonic() + (pause if pause > CHECKPOINT_SECONDS / 10 else 0)
            self._save_after = max(CHECKPOINT_SECONDS, pause)

    def _copy_to_folder(self, checkpoint: Path) -> Path:
        """Keep a checkpoint of Tune's in the trial's folder, and of the earlier ones only that of the best report."""
        latest, best = (self._folder / f"tune_checkpoint_{n}" for n in (self._curve.reports, self._curve.best_report))
        shutil.rmtree(latest, ignore_errors=True)
        latest.mkdir()

        def skipped(parent: str, names: list[str]) -> list[str]:
            """Leave out earlier checkpoints and the links to the project, if the function gives its whole folder."""
            if not checkpoint.samefile(self._folder):
                return []
            return [name for name in names if Path(parent, name).is_symlink() or TUNE_CHECKPOINT.fullmatch(name)]

        shutil.copytree(checkpoint, latest, ignore=skipped, dirs_exist_ok=True)
        for older in self._folder.iterdir():
            if TUNE_CHECKPOINT.fullmatch(older.name) and older not in (latest, best):
                shutil.rmtree(older, ignore_errors=True)
        return latest

    def _check_time(self) -> None:
        minutes, began = self._program.minutes, self._process.began
        is_running = not (self._process.is_ending or self._process.exited)
        if minutes and began and is_running and self._seconds_before + time.monotonic() - began > 60 * minutes:
            self._fail(f"it took longer than budget.trial_minutes, {minutes:g}")

    def _fail(self, error: str) -> None:
        self._error = error
        self._process.end()

    def _send_row(self, outcome: Outcome) -> None:
        row = self._rows.popleft()
        outcome.busy, self._sent_seconds = max(0.0, row["seconds"] - self._sent_seconds), row["seconds"]
        outcome.cpu_seconds, self._unsent_cpu_seconds = self._unsent_cpu_seconds, 0.0
        outcome.began = min(outcome.began, time.time() - outcome.busy)
        outcome.evaluation = self._sent = self._sent + 1
        outcome.members = {self._trial: Evaluation(row["value"], [row])}
        if not self._rows:  # the journal then has all that the checkpoint covers
            outcome.checkpoint, self._checkpoint = self._checkpoint, None

    def _failure(self) -> tuple[str | None, str]:
        """Return why the process that is over has failed, or None; and whether it was "lost", "silent" or neither."""
        program, returned, exited = self._program, self._process.returned, self._process.exited
        assert exited
        if error := self._error or exited.error:
            return error, ""
        if returned and returned.error:
            return returned.error, "silent" if returned.cannot_load else ""
        if overwritten := [path for path in exited.changed if not path.is_dir()]:
            return (
                f"{overwritten[0]} changed while the trial ran. It is too large to copy, so all trials share it; "
                "if your code writes it, move the old one out of the project"
            ), ""
        if self._is_complete and self._process.is_ending:
            return None, ""
        if program.command and exited.code:
            is_lost = exited.code in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGTERM)
            return f"the command {_how_it_exited(exited.code)}", "lost" if is_lost else ""
        if not program.command and not returned:
            return f"the function's process {_how_it_exited(exited.code)}", "lost"
        return (None, "") if self._curve.reports else (program.why_silent, "silent")

    def _finish(self, outcome: Outcome) -> None:
        """Fill in how the trial has ended, and give up all that it held."""
        assert self._process.exited
        outcome.alive = False
        error, kind = (None, "") if self._is_dropped else self._failure()
        if error:
            outcome.error = error if kind == "lost" else self._process.with_quote(error)  # see `why_it_died`
            outcome.lost, outcome.silent = kind == "lost", kind == "silent"
        elif not self._is_dropped:
            outcome.finished, outcome.evaluation, outcome.checkpoint = True, self._sent, None
        if outcome.finished and not self._is_at_home:
            files = files_in(self._folder)
            outcome.files = {f"{self._name}/{name}": content for name, content in files.items() if name != LOG}
        outcome.notes = [
            f"all trials share {folder}, which is too large to mirror, and something has been written there"
            for folder in self._process.exited.changed
            if folder.is_dir()
        ]
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._server.give_back()
