"""From a run config to a trained model. Nothing here knows of a search, or of Ray."""
