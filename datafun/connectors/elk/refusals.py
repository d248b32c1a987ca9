"""Whom an item's error blames. A server reports a fault of the whole index for each document."""

import re
from typing import Any

_INDEX_STATUSES = (401, 403, 404)
_INDEX_TYPES = re.compile(
    r"(cluster_block|index_closed|index_not_found|index_creation|invalid_index_name|validation"
    r"|invalid_index_template|invalid_alias_name|security|settings)_exception"
)
#: These come under types that a bad document has too. They are matched at a reason's beginning,
#: since the rest may quote the document.
_INDEX_REASONS = re.compile(
    r"no write index is defined|pipeline with id \[.*\] does not exist|Failed to parse mapping"
    r"|Pipeline processor configured for non-existent pipeline|alias \[.*\] has more than one"
    r"|Validation Failed: .*this action would add|_id must be unset",
    re.IGNORECASE,
)
#: An ingest pipeline may refuse a document with status 500.
_PIPELINE_TYPES = re.compile(r"(\w+_processor|script)_exception")
_ONLY_CREATE = "only write ops with an op_type of create"


def causes(error: Any) -> list[dict[str, Any]]:
    found = []
    while isinstance(error, dict):
        found.append(error)
        error = error.get("caused_by")
    return found


def is_from_data_stream(error: Any) -> bool:
    """How one refuses `index`. Unlike asking, this also finds one that a template is to make."""
    return any(str(cause.get("reason")).startswith(_ONLY_CREATE) for cause in causes(error))


def _is_from_pipeline(cause: dict[str, Any]) -> bool:
    names_processor = "processor_type" in (cause.get("header") or ())
    return names_processor or bool(_PIPELINE_TYPES.fullmatch(str(cause.get("type"))))


def blames_index(status: int, error: Any) -> bool:
    """Whether any other document would have been refused too."""
    chain = causes(error)
    if status in _INDEX_STATUSES:
        return True
    if any(_INDEX_TYPES.fullmatch(str(cause.get("type"))) for cause in chain):
        return True
    if any(_INDEX_REASONS.match(str(cause.get("reason"))) for cause in chain):
        return True
    return status >= 500 and not any(map(_is_from_pipeline, chain))
