"""Folders on a disk or at a URI, and how one process writes to them safely."""
