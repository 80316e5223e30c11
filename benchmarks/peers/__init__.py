"""The optional peers. Each module is imported only in its own worker process."""
