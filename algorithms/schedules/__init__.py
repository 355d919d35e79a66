"""A run's plan: what its steps cost, its stages, and the rates in force at each step."""
