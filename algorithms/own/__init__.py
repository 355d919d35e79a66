"""The user's own code, which settings and configs know by a name of the form "module:name"."""
