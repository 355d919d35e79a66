"""Texts as a model's input."""
