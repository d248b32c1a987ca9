"""How steps run at the same time."""
