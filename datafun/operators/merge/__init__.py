"""`merge`: a join as in SQL."""
