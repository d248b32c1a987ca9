"""JSON texts to values: by msgspec where it agrees with `json`, by `json` where it objects."""

import gc
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from datafun.engine.raw_batches import Reject
from datafun.engine.steps import Block
from datafun.formats.content import raw_text, undecodable
from datafun.values.codegen import define
from datafun.values.field_paths import find, is_path, outer_names, picked

#: Python cannot compare, pickle or print values that are nested much deeper.
MAX_DEPTH = 512
TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it."


def _is_too_deep(text: bytes, value: Any) -> bool:
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # every child, at C speed
        if not level:
            return False
    return any(isinstance(each, list | dict) for each in level)


class JSONDecoder:
    """Decodes a batch of JSON texts, keeping only `columns` if they are given."""

    def __init__(self, columns: Sequence[str] | None, encoding: str) -> None:
        self._columns = tuple(columns or ())
        self._encoding = encoding

    def __call__(self, texts: Iterator[bytes], reject: Reject) -> Block:
        return _msgspec_loop(self._columns)(texts, reject, self._decode_by_json)

    def _decode_by_json(self, text: bytes, reject: Reject) -> Block:
        """Yields the value of a text that msgspec refused, or rejects it. A blank is skipped."""
        try:
            decoded = text.decode("utf-8-sig")
            if not decoded.strip():
                return
            value = json.loads(decoded)
        except UnicodeDecodeError:
            problem = undecodable(self._encoding)
        except RecursionError:
            problem = TOO_DEEP
        except ValueError as error:
            looks_like_utf16 = b"\0" in text[:2]
            problem = undecodable(self._encoding) if looks_like_utf16 else _syntax_problem(error)
        else:
            if _is_too_deep(text, value):
                problem = TOO_DEEP
            elif self._columns and not isinstance(value, dict):
                problem = (
                    f"columns= picks from objects, but this is a {type(value).__name__}. "
                    "To read the elements of a JSON array, give items=."
                )
            else:
                yield picked(self._columns, value) if self._columns else value
                return
        reject(problem, raw_text(text))


def decode_json(data: bytes) -> Any:
    """Decodes one whole document, such as a server's answer."""
    from msgspec.json import decode

    try:
        return decode(data)
    except ValueError:
        return json.loads(data)


def fields_among(texts: Iterable[bytes], wanted: set[str]) -> set[str] | None:
    """The wanted fields that some object has, or `None` if no text is an object."""
    found: set[str] | None = None
    # Once an object has been seen, only a text with one of these can hold a missing field.
    spellings: list[bytes] = []
    all_texts = b"".join(texts)
    for text in texts:
        if found is not None and not any(map(text.__contains__, spellings)):
            continue
        try:
            value = decode_json(text)
        except (ValueError, RecursionError):  # reported when its turn comes
            continue
        if not isinstance(value, dict):
            continue
        is_first = found is None
        found = (found or set()) | {name for name in wanted if _has_field(value, name)}
        if found == wanted:
            break
        # A name is there as it is, or with an escape in it.
        missing = outer_names(wanted - found)
        spellings = [b"\\", *(name.encode(errors="replace") for name in missing)]
        if is_first and not any(map(all_texts.__contains__, spellings)):
            break
    return found


def _has_field(record: dict[str, Any], name: str) -> bool:
    found = find(record, name)
    return bool(found and found.is_reached)


def _syntax_problem(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error}"
    column = min(error.pos, len(error.doc.rstrip())) + 1
    fault = f"{error.msg.removesuffix(' at')} at character {column:,} of the record."
    if error.msg == "Extra data" and error.doc[error.pos] in "{[":
        fault += ' If values follow one another, read the file as "json" with multiple=True.'
    return f"not valid JSON: {fault}"


@lru_cache(maxsize=64)
def _msgspec_loop(columns: tuple[str, ...]) -> Callable[..., Block]:
    """Generates the loop over a batch's texts. A text that msgspec refuses goes to `fallback`."""
    import msgspec

    values: dict[str, Any] = {"too_deep": _is_too_deep, "decode": msgspec.json.Decoder().decode}
    pick = []
    if any(map(is_path, columns)):
        values["pick"] = partial(picked, columns)
        pick = ["        if type(x) is not dict: raise ValueError", "        x = pick(x)"]
    elif columns:
        keys = {f"k{i}": name for i, name in enumerate(columns)}
        values |= keys
        try:
            fields = [(key, Any, None) for key in keys]
            struct = msgspec.defstruct("Row", fields, rename=keys, gc=False)
            values["decode"] = msgspec.json.Decoder(struct).decode
            pick = ["        x = {" + ", ".join(f"{key}: x.{key}" for key in keys) + "}"]
        except ValueError:  # msgspec takes no quote, backslash or control character in a name
            pick = ["        x = {" + ", ".join(f"{key}: x.get({key})" for key in keys) + "}"]
    body = [
        "for text in texts:",
        "    try:",
        "        x = decode(text)",
        *pick,
        "    except Exception:",
        "        pass",
        "    else:",
        f"        if len(text) <= {2 * MAX_DEPTH} or not too_deep(text, x):",
        "            yield x",
        "            continue",
        "    yield from fallback(text, reject)",
    ]
    return define("texts, reject, fallback", body, values)
