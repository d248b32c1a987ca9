"""The methods that run a dataset and give back or store its elements."""
