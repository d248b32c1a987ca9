"""How APIs were paged, and how files in Azure were named."""

import re
from dataclasses import fields, replace
from functools import cache
from typing import Any

from datafun.connectors.files.listing import Listing
from datafun.connectors.rest.paging import Pager
from datafun.engine.steps import Step
from datafun.masking import public_url
from datafun.storage.base import File


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    source: Any = step
    pager = getattr(step, "pager", None)
    if isinstance(pager, Pager) and pager.paginator is None:
        source = replace(source, pager=_OnePage(**_fields_of(replace(pager, one_page=True))))
    listing = getattr(step, "listing", None)
    if isinstance(listing, Listing) and any(map(_has_container, listing.paths)):
        source = replace(source, listing=_WithoutContainers(**_fields_of(listing)))
    return source  # type: ignore[no-any-return]


def _fields_of(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}


class _OnePage(Pager):
    """With no `paginate=`, a `Link` header was not followed."""

    @property
    def style(self) -> str:
        return "NoneType"


def without_container(name: str) -> str:
    """The name that a place had, when the container in `abfss://container@account` was dropped."""
    return re.sub(r"(?<=://)[^/?#]*@", "", name)


def _has_container(path: str) -> bool:
    return without_container(public_url(path)) != public_url(path)


class _WithoutContainers(Listing):
    def _allowed(self, *arguments: Any, **options: Any) -> list[File]:
        files = super()._allowed(*arguments, **options)
        return [_renamed(type(file), vars(file)) for file in files]


def _renamed(kind: Any, attributes: dict[str, Any]) -> File:
    file: File = object.__new__(_renaming(kind))
    vars(file).update(attributes)
    return file


@cache
def _renaming(kind: Any) -> Any:
    """Each storage has its own class of file."""

    class Renamed(kind):  # type: ignore[misc]
        @property
        def path(self) -> str:
            return without_container(super().path)

        def __reduce__(self) -> tuple[Any, ...]:
            return _renamed, (kind, vars(self))

    return Renamed
