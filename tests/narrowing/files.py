"""Files with faults in them. Each maker writes one file, and gives the options to load it with."""

import gzip
import json

ODD_LINES = [
    b"",
    b"  ",
    b"[1, 2]",
    b"null",
    b'{"n": 1, "kind": "a", "tags": [], "unread": [1,]}',
    b'{"n": 1, "kind": "a", "tags": [], "unread": "\xff"}',
    b'{"n": 1, "kind": "a", "tags": [], "unread": "a\tb"}',
    b'{"n": 1, "kind": "a", "tags": [], "unread": "\\q"}',
    b'{"n": 1, "kind": "a", "tags": [], "unread": "\\ud800"}',
    b'{"n": 1, "kind": "a", "tags": [], "unread": 01}',
    b'{"n": 7, "kind": "a", "tags": [], "unread": NaN}',
    b'{"n": 7, "kind": "a", "tags": [], "unread": 1e999}',
    b'{"n": 7, "kind": "a", "tags": [], "unread": ' + b"9" * 5000 + b"}",
    b'{"n": 7, "kind": "a", "tags": [], "unread": ' + b"[" * 600 + b"]" * 600 + b"}",
    b'{"n": 7, "kind": "a", "tags": [], "unread": [' + b"[]," * 600 + b"1]}",
    b'{"n": 1, "n": 14, "k\\u0069nd": "a", "tags": []}',
    b'{"n": 1180591620717411303424, "kind": "\xc3\xa9", "tags": []}',
    b'{"n": 1, "kind": "a", "tags": [], "path": "its own"}',
    b'{"n": 1} {"n": 2}',
    b'{"n": 1, "kind":',
    b'\xef\xbb\xbf{"n": 7, "kind": "a", "tags": []}',
    b'{"unread": 1}',
]


def records(chance, count):
    """Long enough for 60 to fill more than one block."""
    for _ in range(count):
        record = {"padding": "x" * chance.choice([3, 900, 3000]), "n": chance.randrange(100)}
        record |= {"kind": chance.choice("abc"), "tags": ["t"] * chance.randrange(3)}
        if chance.random() < 0.7:
            record["sometimes"] = chance.choice([1, 2, None])
        yield record | {"unread": 0.5}


def jsonl(chance, folder):
    lines = [json.dumps(record).encode() for record in records(chance, chance.choice([5, 150]))]
    for _ in range(chance.choice([0, 0, 1, 3])):
        lines.insert(chance.randrange(1, len(lines)), chance.choice(ODD_LINES))
    data, path = chance.choice([b"\n", b"\r\n"]).join(lines), folder / "a.jsonl"
    if chance.random() < 0.2:
        data, path = gzip.compress(data, 1), folder / "a.jsonl.gz"
    path.write_bytes(data)
    columns = {"columns": ["tags", "n", "sometimes", "kind", "unread"]}
    columns["columns"] += chance.choice([[], ["no name"], ["class", "__dict__"]])
    return {"path": str(path)} | chance.choice([{}, {}, {}, columns, {"include_path": True}])


MAKERS = {"jsonl": jsonl}
