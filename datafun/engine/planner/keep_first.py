"""Rule: a step learns that no more than its first few outputs will be taken."""

from datafun.engine.steps import Node


def most_taken(nodes: list[Node], of_last: int | None) -> list[int | None]:
    """For each node, how many of its outputs at most. `None` may be all."""
    counts = []
    for node in reversed(nodes):
        counts.append(of_last)
        of_last = node.takes_at_most(of_last)
    return counts[::-1]
