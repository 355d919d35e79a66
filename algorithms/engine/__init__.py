"""Takes the steps of a run: it draws batches, evaluates the problem, and puts the parts in order."""
