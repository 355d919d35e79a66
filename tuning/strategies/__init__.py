"""The ways to search: what to run next, when to stop, and who won. plan/kinds.py lists them."""
