"""A ladder tunes cheap stand-ins for a run, from the smallest up, and then makes that run. See docs/ladders.md."""
