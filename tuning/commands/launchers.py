"""A study as one Python file, which is all that `ray submit` copies to a cluster. `msvr submit` sends the same."""

import pprint
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from msvr.datasets.spec import PATH_KEYS

from ..config import Study, config_file
from ..config.config_file import DIGITS
from ..console import say
from ..errors import InputError
from ..paths import is_uri
from ..storage.folder import replace_file
from ..training import own_sources, user_code
from .tune import default_out

HEADER = '"""A study for a Ray cluster, written by `msvr launcher`. It takes the options of `msvr tune`."""\n'
BODY = """
import sys

OUT = {out}
FILES = {files}

try:
    from msvr.tuning.launcher import launch
except ImportError as error:
    print(f"error: install msvr-tune for {{sys.executable}} on the cluster: {{error}}", file=sys.stderr)
    sys.exit(2)
launch(FILES, OUT)
"""


def _is_launcher(source: bytes) -> bool:
    return source.startswith(HEADER.encode())


def _modules(study: Study) -> dict[str, bytes]:
    return own_sources.to_send(study, own_sources.of_study(study)) if study.own_training else user_code.gather(study)


def script(study: Path | None, out: str | None, overrides: Iterable[str], *, compare: bool = False) -> str:
    """Return a launcher's text. The study is checked as far as that is possible without its data."""
    content = config_file.override(config_file.read(study or DIGITS), overrides)
    if compare:
        content["compare"] = content.get("compare") or {}
    checked = config_file.validate(Study, content)
    if checked.own_parts:
        from ..training import own_parts  # it imports torch

        own_parts.load_for_study(checked)
    paths = [getattr(checked.data, key, None) for key in PATH_KEYS]
    paths += [each for each in checked.search.learn_from if not is_uri(each)]
    if checked.model:
        paths.append(checked.model.options.get("weights"))
    for path in filter(None, paths):
        if not str(path).startswith(config_file.HUB):
            say(f"note: {path} is not sent; the cluster's head node must have it at that path")
    content.pop("imports", None)  # by default they lie beside the study, where `launch` puts them
    modules = {name: text for name, text in _modules(checked).items() if not _is_launcher(text)}
    files = modules | {"study.yaml": config_file.dump(content).encode()}
    out = out or default_out(study, compare=compare).as_posix()
    return HEADER + BODY.format(out=repr(out), files=pprint.pformat(files, width=120, sort_dicts=False))


def write(text: str, file: Path) -> None:
    """Write a launcher, unless its name would do harm or replace another kind of file."""
    if file.stem in ("msvr", "ray", "torch", *sys.stdlib_module_names):
        raise InputError(f"a launcher named {file.name} would hide the module {file.stem}; choose another --file")
    if not re.fullmatch(r"[\w.+-]+", file.name):
        raise InputError(f"`ray submit` gives the name {file.name!r} to a shell unquoted; choose a plainer --file")
    try:
        if file.exists() and not _is_launcher(file.read_bytes()):
            raise InputError(f"{file} exists and is not a launcher; choose another --file")
        replace_file(file, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None


def default_file(study: Path | None) -> Path:
    return Path(f"launch_{re.sub(r'[^A-Za-z0-9]+', '_', default_out(study).name)}.py")
