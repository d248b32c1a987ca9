"""Holding more than fits in memory."""
