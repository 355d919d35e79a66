"""Turns a study file, its data and what its folder has stored into one `Plan`."""
