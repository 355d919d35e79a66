"""The setting `compile`: a step's arithmetic, recorded once from the eager code and run as one compiled graph."""
