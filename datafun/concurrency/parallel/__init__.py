"""A whole chain in workers, a partition at a time: `parallel`."""
