"""The `msvr` command. Each command imports what it needs when it runs, so that `--help` and errors are quick."""

import atexit
import errno
import gc
import os
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .console import printable, say
from .errors import InputError, Interrupted, StudyError, describe, is_out_of_memory

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[
    Path | None, Argument(help="A study file. Default: a built-in generator of digits.", show_default=False)
]
Results = Annotated[str, Argument(metavar="DIR", help="A study's folder or URI.")]
Out = Annotated[str | None, Option(metavar="DIR", help="A folder or URI for the results. Default: runs/NAME.")]
Address = Annotated[str | None, Option(help="A Ray cluster, as HOST:PORT or auto. Default: start a local Ray.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Override a key. May be repeated.")]
ClusterOut = Annotated[
    str | None, Option(metavar="DIR", help="A URI, or a folder on the head node. Default: ~/runs/NAME there.")
]
Comparing = Annotated[bool, Option("--compare", help="Run it as msvr compare does.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


class Format(StrEnum):
    yaml = "yaml"
    json = "json"
    python = "python"
    loop = "loop"
    encoder = "sentence-transformers"
    csv = "csv"
    latex = "latex"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"msvr-tune {version('msvr-tune')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tune and run MSVR compositional optimisers."""


@app.command()
def tune(study: StudyFile = None, out: Out = None, address: Address = None, sets: Sets = None) -> None:
    """Run a study. On a folder that holds it already, resume or extend it."""
    from .commands.tune import default_out, tune

    location = out or default_out(study)
    tune(study, location, address=address, overrides=sets or ())
    _show(location)


@app.command()
def compare(
    study: StudyFile = None,
    out: Out = None,
    by: Annotated[list[str] | None, Option(help="method (the default), rule, objective, or a list in space.")] = None,
    seeds: Annotated[int | None, Option(help="Fresh seeds for each winner. Default: 5.")] = None,
    address: Address = None,
    sets: Sets = None,
) -> None:
    """Tune each method or rule equally, then rerun the winners on fresh seeds."""
    import json

    from .commands.tune import compare, default_out

    location = out or default_out(study, compare=True)
    flags = [
        f"compare.{key}={json.dumps(value)}" for key, value in {"by": by, "seeds": seeds}.items() if value is not None
    ]
    compare(study, location, address=address, overrides=[*(sets or ()), *flags])
    _show(location)


def _show(location: str | Path) -> None:
    from .commands.results import show
    from .storage.job_files import results_place

    show(results_place(location))


@app.command()
def status(results: Results, as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Show how far a study is, and whether its driver is alive. It may run on another host."""
    import json

    from .commands.status import lines, status

    found = status(results)
    print(json.dumps(found, indent=2) if as_json else "\n".join(map(printable, lines(found))))


@app.command()
def stop(
    results: Results,
    trial: Annotated[int | None, Option(min=0, metavar="N", help="End only this trial.")] = None,
) -> None:
    """End a running study with a full record, or one of its trials. `msvr tune` goes on from there."""
    from .commands.status import stop

    print(printable(stop(results, trial)))


@app.command()
def submit(
    address: Annotated[str, Option(metavar="URL", help="The cluster's dashboard, such as http://HOST:8265.")],
    study: StudyFile = None,
    out: ClusterOut = None,
    comparing: Comparing = False,
    sets: Sets = None,
) -> None:
    """Run a study on a cluster through Ray Jobs, and follow its log. Your modules are sent; your data is not."""
    from .backends.ray_jobs import submit
    from .commands.launchers import script
    from .signals import Signals

    with Signals():
        code = submit(script(study, out, sets or (), compare=comparing), address)
    raise typer.Exit(code)


@app.command()
def launcher(
    study: StudyFile = None,
    file: Annotated[Path | None, Option(help="The file to write. Default: launch_NAME.py.")] = None,
    out: ClusterOut = None,
    comparing: Comparing = False,
    sets: Sets = None,
) -> None:
    """Write a study and your modules into one file, for `ray submit CLUSTER.yaml FILE`."""
    from .commands.launchers import default_file, script, write

    file = file or default_file(study)
    write(script(study, out, sets or (), compare=comparing), file)
    print(file)


@app.command()
def train(
    config: Annotated[Path, Argument(help="A run config, such as one from msvr export.")],
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder for the results. Default: runs/NAME-train.")
    ] = None,
    device: Device = "auto",
    processes: Annotated[int | None, Option(help="Share each batch among so many processes, one for each GPU.")] = None,
    wait_minutes: Annotated[float, Option(help="How long a process waits for another.")] = 15,
    sets: Sets = None,
) -> None:
    """Train or resume one config, without Ray. --set can move it to another batch shape or budget by its rule."""
    from .commands.train import train
    from .signals import Signals

    with Signals():
        summary = train(
            config,
            out or Path("runs") / f"{config.stem}-train",
            device=device,
            overrides=sets or (),
            processes=processes,
            wait_minutes=wait_minutes,
        )
    from .record.files import to_json

    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0":
        print(to_json(summary), end="")


@app.command()
def export(
    results: Results,
    form: Annotated[
        Format, Option("--format", help="python: a script. loop: a plain torch loop. csv, latex: a comparison's table.")
    ] = Format.yaml,
    top: Annotated[int | None, Option(min=1, metavar="K", help="Print a list of the best K.")] = None,
    method: Annotated[str | None, Option(help="Only trials of this method.")] = None,
    objective: Annotated[str | None, Option(help="Only trials of this objective.")] = None,
    trial: Annotated[int | None, Option(min=0, metavar="N", help="This trial, by its number in any table.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for --format sentence-transformers.")] = None,
    sets: Sets = None,
) -> None:
    """Print the best run config. --set can move it to another batch shape or budget by its rule."""
    from .commands.export import export
    from .commands.scripts import as_script
    from .config.config_file import dump
    from .record.files import refuse_function, to_json

    if form in (Format.python, Format.loop) and (top or 1) > 1:
        raise InputError("a script trains one config; leave --top out")
    chooses = bool(top or method or objective or sets or trial is not None)
    if form in (Format.csv, Format.latex):
        from .commands.comparison_table import as_csv, as_latex

        if chooses or out:
            raise InputError(f"--format {form} prints a comparison's whole table, and takes no other flag")
        print(as_csv(results) if form is Format.csv else as_latex(results), end="")
        return
    if (form is Format.encoder) != (out is not None) or (out and chooses):
        raise InputError("--format sentence-transformers saves the kept model; it needs --out, and takes no other flag")
    if out:
        from .commands.sentence_folder import export_encoder

        print(export_encoder(results, out))
        return
    if form is Format.loop:
        from .commands.loops import export_loop

        print(export_loop(results, method=method, objective=objective, trial=trial, overrides=sets or ()), end="")
        return
    configs = export(results, top=top or 1, method=method, objective=objective, trial=trial, overrides=sets or ())
    if form is Format.python:
        refuse_function(results, "there is no script to write")
    content = configs if top else configs[0]
    print(
        as_script(configs[0]) if form is Format.python else to_json(content) if form is Format.json else dump(content),
        end="",
    )


@app.command()
def report(
    results: Annotated[list[str], Argument(metavar="DIR...", help="The folders or URIs of studies or runs.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: DIR/report.html for one local folder, else ./report.html.")
    ] = None,
    target: Annotated[float | None, Option(metavar="VALUE", help="Show what it costs to reach this value.")] = None,
) -> None:
    """Build report.html from the record, also of a running study. Several studies stand side by side."""
    from .report import report

    print(report(results, out, target=target))


@app.command()
def predict(
    results: Annotated[str, Argument(metavar="DIR", help="The folder or URI of a study, or the folder of a run.")],
    table: Annotated[Path, Argument(help="The rows to score: a table, or a folder of images.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file. Default: CSV on standard output.")
    ] = None,
    device: Device = "auto",
    sets: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="data.KEY: how the file is written. imports, model: your code."),
    ] = None,
    copied: Annotated[
        list[str] | None, Option("--with", metavar="COLUMN", help="Copy a column, such as an id. May be repeated.")
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Calibrated, in place of raw scores.")] = False,
    times: Annotated[
        list[str] | None, Option(metavar="T,...", help="For a survival model: the chance of survival then.")
    ] = None,
) -> None:
    """Score new rows with the kept model and the preprocessing that it was trained with."""
    from .config.config_file import override
    from .signals import Signals
    from .storage.score_file import check_target, write_scores

    options = override({}, sets or ())
    if (
        set(options) - {"data", "imports", "model"}
        or not isinstance(options.get("model", ""), str)
        or not isinstance(options.get("data", {}), dict)
    ):
        raise InputError(
            "predict takes only imports, model=module:function, and keys of data that say how the file is written"
        )
    check_target(out, table)
    try:
        moments = [float(time) for given in times or () for time in given.split(",")]
    except ValueError:
        raise InputError(f"--times takes numbers in the unit of data.time, such as 365,730, not {times}") from None
    from .commands.predict import predict_batches

    code: dict[str, Any] = {key: options.get(key) for key in ("model", "imports")}
    wanted: dict[str, Any] = {"with_columns": copied or (), "probabilities": probabilities, "times": moments}
    batches = predict_batches(results, table, device=device, options=options.get("data"), **wanted, **code)
    with Signals():
        write_scores(batches, out)


def _run_command() -> None:
    try:
        app()
    except SystemExit as ending:
        if not ending.code:
            with suppress(BrokenPipeError):
                print(end="", flush=True)  # a full disk may show only now
        raise


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends a second at its exit in looking for garbage among torch and Ray
    try:
        _run_command()
    except Interrupted as error:
        _leave(error, error.code)
    except StudyError as error:
        _leave(f"error: {error}", 1)
    except ValueError as error:
        from msvr.algorithms.errors import SettingError
        from msvr.datasets.spec import DataError

        if not isinstance(error, InputError | SettingError | DataError):
            raise
        _leave(f"error: {error}", 2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries to write the rest as it exits
        where = error.filename or "the output or a temporary file"
        _leave(f"error: cannot write {where}: {error.strerror}; make room, and run the same command again", 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _leave(f"error: out of memory ({describe(error)[:200]}); choose a smaller model, batch or data.max_rows", 1)


def _leave(message: object, code: int) -> None:
    say(message)
    sys.exit(code)
