"""The methods that describe a dataset, and how their results print."""
