"""`parquet`: a table stored by column, in row groups."""
