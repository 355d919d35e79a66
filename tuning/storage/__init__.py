"""A study's files, in a local folder or at a URI, and their formats."""
