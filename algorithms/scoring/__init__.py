"""Metrics, and how a run is measured by them."""
