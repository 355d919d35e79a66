"""The files that a study or a run leaves, and how to read them. docs/record.md describes each."""

#: The format that is written. upgrade.py turns the earlier ones into it.
FORMAT = 4
