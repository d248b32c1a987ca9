"""Steps on threads of their own, joined by queues: `fork` and flows."""
