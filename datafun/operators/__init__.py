"""A file or folder for each operator: its steps, and its method of `Dataset` as a mixin."""
