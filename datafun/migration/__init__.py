"""Makes today's plans of those in the pickles of release 1.0."""
