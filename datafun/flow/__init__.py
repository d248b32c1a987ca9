"""Flows: steps that fork and merge, and the language that wires them."""
