"""Arrow: its IPC format, and the conversions between records and its tables."""
