"""Fetching an image set into the cache once, however many processes ask for it."""

import os
import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath

from msvr.datasets.files import reading
from msvr.datasets.images.catalogue import ImageSet
from msvr.datasets.spec import DataError


def download(name: str, entry: ImageSet) -> Path:
    """The cache folder that holds the set's files, all verified."""
    import pooch
    from filelock import FileLock

    folder = Path(os.environ.get("MSVR_DATA_DIR") or pooch.os_cache("msvr-tune")).expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            # A file gets its name only once it is whole and verified, so one that exists needs no second look.
            if absent := [file for file in entry.files if not (folder / file).exists()]:
                for file in entry.downloads if entry.members else absent:
                    _fetch(entry, file, folder)
                    if entry.members:
                        unpack(folder / file, entry, folder)
                        (folder / file).unlink()
    except OSError as error:
        raise DataError(f"cannot store {name} in {folder} ({error}); set MSVR_DATA_DIR or data.root") from error
    return folder


def _fetch(entry: ImageSet, file: str, folder: Path) -> None:
    import pooch

    for url in entry.urls:
        print(f"Downloading {url}{file} to {folder}", file=sys.stderr)
        pooch.get_logger().setLevel("WARNING")
        try:
            downloader = pooch.HTTPDownloader(progressbar=True, timeout=30, chunk_size=1 << 16)
            pooch.retrieve(url + file, entry.downloads[file], fname=file, path=folder, downloader=downloader)
        except OSError as error:
            cause = str(error)[:120]
        except ValueError:
            cause = "its checksum is wrong"
        else:
            return
    raise DataError(f"cannot download {url}{file} ({cause}); try again, or put the files in a folder and set data.root")


def unpack(archive: Path, entry: ImageSet, folder: Path) -> None:
    """Copy the members that the set needs into `folder`, under their bare names. CIFAR's pickles lack `.bin`."""
    wanted = {*entry.members, *(name.removesuffix(".bin") for name in entry.members), entry.names_file}
    unpacked = []
    with reading(archive, "a tar archive"), tarfile.open(archive, "r|*") as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if name in wanted and member.isfile() and (source := tar.extractfile(member)):
                with (folder / f"{name}.part").open("wb") as target:
                    shutil.copyfileobj(source, target)
                unpacked.append(name)
    for name in sorted(set(unpacked), key=lambda name: name != entry.names_file):
        (folder / f"{name}.part").replace(folder / name)
