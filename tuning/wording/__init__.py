"""Sentences and tables about a result, which the terminal and the report share."""
