"""Files as a source and as a sink: a storage times a format."""
