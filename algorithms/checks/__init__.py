"""Tells the author of a problem or of a part what is wrong with it."""
