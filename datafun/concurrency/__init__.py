"""Threads, event loops and processes, and the steps that run on them."""
