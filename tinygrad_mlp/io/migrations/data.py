"""`tm.batches` of version 1."""
