"""How a batch reaches the model: loaded from a source, copied, or divided among processes."""
