"""The kinds of work that a study can tune. plan/kinds.py lists them."""
