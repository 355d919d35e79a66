"""One reader for each file format. Each gives a `TableFile`: named columns, some rows at a time."""
