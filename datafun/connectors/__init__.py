"""Sources and sinks, with the client of each service, and the driver of every write."""
