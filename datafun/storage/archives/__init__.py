"""The members of zip and tar archives as files."""
