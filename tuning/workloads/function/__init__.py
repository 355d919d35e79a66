"""A study of the user's own function or command. Each trial is a child process; docs/own-function.md describes it."""
