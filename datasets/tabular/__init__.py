"""From a table's columns to features and outcomes, for training and for new rows."""
