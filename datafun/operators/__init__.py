"""One file per family of operators: its nodes, and its methods of `Dataset` as a mixin."""
