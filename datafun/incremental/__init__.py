"""`Incremental`: only what earlier runs have not delivered."""
