"""Google Cloud Storage."""

from typing import TYPE_CHECKING

from datafun.serialize.former_names import former_names

if not TYPE_CHECKING:
    __getattr__ = former_names(__name__)
