"""Storages list files and move bytes. They know nothing of records."""
