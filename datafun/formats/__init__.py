"""Formats turn bytes into records and back. They know nothing of where the bytes are kept."""
