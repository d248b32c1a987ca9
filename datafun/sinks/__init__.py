"""Where `write` puts records, and the driver that feeds every sink."""
