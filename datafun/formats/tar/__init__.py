"""`tar`: WebDataset shards, in which neighbouring members of one name make a record."""
