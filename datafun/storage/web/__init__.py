"""Files at web addresses."""
