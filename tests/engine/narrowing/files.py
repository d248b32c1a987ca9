"""Files with faults in them. Each maker writes one file, and gives the options to load it with."""

import csv as csv_module
import gzip
import io
import json

import pyarrow as pa
from pyarrow import parquet as pq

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


ODD_ROWS = [
    b"",
    b"  ",
    b",,,,,",
    b" ,\xc2\xa0, , , , ",
    b"x,7,a",
    b"x,7,a,t,1,0.5,more",
    b"x,7,a,t,1,0.5,",
    b"x,7,a,t,1,\xff",
    b"x,7,a,t,1,no number",
    b"x,seven,a,t,1,0.5",
    b'"x"y,7,a,t,1,0.5',
    b'5" x,7,a,t,1,0.5',
    b'x,7,a,t,1,"0.5',
    b'"x, ""y""",7,"a",t,1,0.5',
    b'"x\ny\r\n\nz",7,a,t,1,0.5',
    b'x,7,a,t,1,"0.5\nx,7,a,t,1,0.5"',
    b"x,7,a,t,1,0.5\rx,14,a,t,1,0.5",
    b"x\0,7,a,t,1,0.5",
    b"\xef\xbb\xbfx,7,\xc3\xa9,t,1,0.5",
    b",7,,,,",
]
CSV_NAMES = ["padding", "n", "kind", "tags", "sometimes", "unread"]
CSV_OPTIONS = [
    {},
    {},
    {"types": {"n": int, "unread": float}},
    {"types": {"n": int, "sometimes": int, "unread": float}, "null_values": ["b"]},
    {"columns": CSV_NAMES[:0:-1], "types": {"unread": float}},
    {"include_path": True},
    {"clean": False},
]


def csv(chance, folder):
    """Arrow is loaded, so even files this small are given to it."""
    delimiter, ending = chance.choice(",,;\t"), chance.choice(["\n", "\r\n"])
    quoting = chance.choice([csv_module.QUOTE_MINIMAL, csv_module.QUOTE_NONNUMERIC])
    has_line_breaks = chance.random() < 0.2

    def line(cells):
        text = io.StringIO()
        csv_module.writer(text, delimiter=delimiter, quoting=quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n").encode()

    lines = [line(CSV_NAMES)]
    for record in records(chance, chance.choice([5, 120, 120])):
        record["tags"] = ("\n" if has_line_breaks else delimiter).join(record["tags"])
        lines.append(line(map(record.get, CSV_NAMES)))
    for _ in range(chance.choice([0, 0, 1, 3])):
        odd = chance.choice(ODD_ROWS).replace(b",", delimiter.encode())
        lines.insert(chance.randrange(2, len(lines)), odd)
    data, path = ending.encode().join(lines), folder / "a.csv"
    if chance.random() < 0.2:
        data, path = gzip.compress(data, 1), folder / "a.csv.gz"
    path.write_bytes(data)
    return {"path": str(path)} | chance.choice(CSV_OPTIONS)


#: For each type, a value that Python can hold, and one that it cannot.
ODD_VALUES = [
    (pa.timestamp("us"), 0, 2**62),
    (pa.timestamp("ms", "Asia/Tokyo"), 0, 253402300799000),
    (pa.date32(), 0, -(10**6)),
    (pa.time64("ns"), 1000, 1001),
    (pa.duration("s"), 0, 2**62),
    (pa.list_(pa.timestamp("us")), [0], [0, 2**62]),
]


def table_and_options(chance, path):
    rows = records(chance, chance.choice([5, 150]))
    table = pa.Table.from_pylist([{"sometimes": 1} | each for each in rows])
    kind, good, bad = chance.choice(ODD_VALUES)
    values = [good] * table.num_rows
    if chance.random() < 0.3:
        values[chance.randrange(len(values))] = bad
    table = table.append_column("when", pa.array(values, kind))
    columns = {"columns": ["tags", "n", "when", "sometimes", "kind", "unread"]}
    return table, {"path": str(path)} | chance.choice([{}, {}, {}, columns, {"include_path": True}])


def parquet(chance, folder):
    table, options = table_and_options(chance, folder / "a.parquet")
    pq.write_table(table, options["path"], row_group_size=chance.choice([20, 1000]))
    return options


def arrow(chance, folder):
    table, options = table_and_options(chance, folder / "a.arrow")
    with chance.choice([pa.ipc.new_file, pa.ipc.new_stream])(options["path"], table.schema) as file:
        file.write_table(table, chance.choice([20, 1000]))
    return options


MAKERS = {"jsonl": jsonl, "csv": csv, "parquet": parquet, "arrow": arrow}
