"""Plans, and the message loop that runs them. It knows no operator, format or service."""
