"""A study of our own solver, on built-in objectives or on a `Problem` of the user's."""
