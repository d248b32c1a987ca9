"""Threads, event loops and processes, and the queue of what they have done ahead."""
