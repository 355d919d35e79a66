"""A study of the user's own training function. docs/own-function.md describes it."""
