"""Small tools that several layers share, one to a file."""
