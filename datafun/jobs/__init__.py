"""Jobs: each item processed once, with its results and failures kept in a database."""
