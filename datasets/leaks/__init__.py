"""Keeps the held-out rows new to the model, so that their score says something of rows to come."""
