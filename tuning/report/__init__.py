"""report.html."""

from ..folder import Folder


def write_report(folder: Folder) -> None:
    """Write report.html into the folder."""
