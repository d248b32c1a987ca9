"""CSV, as people and programs save it."""
