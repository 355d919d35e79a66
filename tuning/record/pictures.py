"""What a problem has drawn of the model that is kept: pictures/N.png, with their titles in summary.json."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..storage import locations
from ..storage.folder import Folder

FOLDER = "pictures"


class Picture(NamedTuple):
    title: str
    png: bytes


def write_pictures(folder: Folder, pictures: Sequence[Picture]) -> dict[str, Any]:
    """Write the pictures, and return what the folder's summary says of them."""
    for place, picture in enumerate(pictures):
        folder.write(f"{FOLDER}/{place}.png", picture.png)
    return {"pictures": [picture.title for picture in pictures]} if pictures else {}


def read_pictures(location: str | Path, summary: Mapping[str, Any]) -> list[Picture]:
    """Read the pictures that a summary lists. One whose file is gone is left out."""
    titles = enumerate(summary.get("pictures", ()))
    return [
        Picture(title, png) for place, title in titles if (png := locations.read(location, f"{FOLDER}/{place}.png"))
    ]
