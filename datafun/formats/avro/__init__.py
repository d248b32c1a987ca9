"""`avro`: object container files, which are a header and then blocks of records."""
