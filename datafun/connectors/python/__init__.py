"""A user's own iterables and sources."""
