"""Keys, paths, hashes and pickling: what every layer does with a user's values."""
