from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path

import fsspec
import pandas
import polars
import pyarrow as pa
import pytest

import datafun as dfn
from tests.formats.memory import peak_memory
from tests.helpers import open_files, put

ROWS = [{"n": n, "tag": "abc"[n % 3]} for n in range(9)]
FORMS = {"file": pa.ipc.new_file, "stream": pa.ipc.new_stream}
both_forms = pytest.mark.parametrize("form", FORMS)


def store(form, table, batch_rows=None, **options):
    options = pa.ipc.IpcWriteOptions(**options)
    with FORMS[form]("a.arrow", table.schema, options=options) as writer:
        writer.write_table(table, batch_rows)
    return "a.arrow"


def resumed(ds, taken):
    with ds.open() as run:
        first = list(islice(run, taken))
        state = run.state_dict()
    with ds.open(state) as run:
        return first + list(run)


def polars_frame():
    return polars.DataFrame(ROWS, schema_overrides={"tag": polars.Categorical})


PROGRAMS = {
    "pandas": lambda path: pandas.DataFrame(ROWS).astype({"tag": "category"}).to_feather(path),
    "polars": lambda path: polars_frame().write_ipc(path),
    "polars-zstd": lambda path: polars_frame().write_ipc(path, compression="zstd"),
    "polars-stream": lambda path: polars_frame().write_ipc_stream(path, compression="lz4"),
}


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows", "a.feather"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_other_programs_files_are_read_whatever_their_extension(program, name):
    PROGRAMS[program](name)
    assert dfn.load(name).collect() == ROWS
    assert dfn.load(name, columns=["tag"]).collect() == [{"tag": row["tag"]} for row in ROWS]


READERS = {
    "pandas": lambda path: pandas.read_feather(path).to_dict("records"),
    "polars": lambda path: polars.read_ipc(path).to_dicts(),
    "pyarrow": lambda path: pa.ipc.open_file(Path(path).read_bytes()).read_all().to_pylist(),
}


@pytest.mark.parametrize("program", READERS)
def test_other_programs_read_ours(program):
    dfn.load(ROWS).write("a.feather")
    assert READERS[program]("a.feather") == ROWS


def test_types_are_kept():
    row = {"day": date(2024, 1, 2), "at": datetime(2024, 1, 2, tzinfo=UTC), "m": Decimal("1.50")}
    row |= {"list": [1, None], "record": {"a": b"x"}, "none": None}
    dfn.load([row]).write("a.arrow")
    assert dfn.load("a.arrow").collect() == [row]


def test_a_value_that_does_not_fit_raises():
    with pytest.raises(dfn.DatafunError, match=r"element 2.*'n' holds 1\.5.*schema="):
        dfn.load([{"n": 1}, {"n": 1.5}]).write("a.arrow", schema={"n": int})


def test_a_dictionary_type_is_written_as_its_values():
    dfn.load(ROWS).write("a.arrow", schema={"tag": pa.dictionary(pa.int8(), pa.string())})
    assert dfn.load("a.arrow").collect() == ROWS


@both_forms
@pytest.mark.parametrize("columns", [None, ["tag", "n"]], ids=["all", "columns"])
def test_a_read_resumes_in_any_record_batch(form, columns):
    ds = dfn.load(store(form, pa.Table.from_pylist(ROWS), 2), columns=columns)
    assert all(resumed(ds, taken) == ROWS for taken in range(len(ROWS) + 1))


@pytest.mark.parametrize("deltas", [True, False], ids=["deltas", "replacements"])
def test_a_stream_whose_dictionary_changes_resumes(deltas):
    words = [["a"], ["a", "b"], ["a", "b", "c"]]
    batches = [pa.record_batch({"w": pa.array(each).dictionary_encode()}) for each in words]
    ds = dfn.load(store("stream", pa.Table.from_batches(batches), emit_dictionary_deltas=deltas))
    expected = [{"w": word} for word in "aababc"]
    assert all(resumed(ds, taken) == expected for taken in range(7))


def wide(rows):
    """Of 4 KiB each."""
    return pa.table({"n": range(rows), "pad": pa.repeat(b"x" * 4096, rows)})


@both_forms
def test_one_file_is_sharded_in_runs_of_record_batches(form, threads):
    ds = dfn.load(store(form, wide(3000), 100), columns=["n"]).map(lambda row: row["n"])
    shards = [ds.shard(2, index).collect() for index in range(2)]
    assert shards[0][:1000] == list(range(1000))
    assert sorted(shards[0] + shards[1]) == list(range(3000))
    assert ds.parallel(2, executor=threads).collect() == list(range(3000))


@both_forms
def test_a_resumed_read_fetches_no_earlier_record_batch(form, bucket):
    ds = dfn.load(bucket.put("a.arrow", Path(store(form, wide(2000), 100)).read_bytes()))
    with ds.open() as run:
        list(islice(run, 1950))
        state = run.state_dict()
    bucket.server.sent = 0
    with ds.open(state) as run:
        assert [row["n"] for row in run] == list(range(1950, 2000))
    assert bucket.server.sent < 2_000_000


@pytest.mark.parametrize("root", ["", "memory://"], ids=["local", "fsspec"])
@both_forms
def test_a_huge_record_batch_is_not_held(form, root):
    with fsspec.open(root + "huge.arrow", "wb") as file:
        file.write(Path(store(form, wide(9000))).read_bytes())
    ds = dfn.load(root + "huge.arrow")
    assert peak_memory(ds.count) < 12_000_000
    assert ds.count() == 9000
    fsspec.core.url_to_fs(root + "huge.arrow")[0].rm(root + "huge.arrow")
    assert open_files() == []


@both_forms
def test_a_file_that_is_cut_anywhere_raises(form):
    data = Path(store(form, pa.Table.from_pylist(ROWS), 5)).read_bytes()
    for size in [*range(0, len(data), 8), len(data) - 1]:
        with pytest.raises(dfn.DatafunError, match=r"a\.arrow cannot be read as Arrow"):
            dfn.load(put("a.arrow", data[:size])).count()


def test_a_stream_with_no_end_marker_raises_in_pieces_too(threads):
    put("a.arrow", Path(store("stream", wide(3000), 100)).read_bytes()[:-8])
    with pytest.raises(dfn.DatafunError, match="truncated"):
        dfn.load("a.arrow").parallel(2, executor=threads).count()


def test_a_second_stream_in_the_file_raises():
    data = Path(store("stream", pa.Table.from_pylist(ROWS))).read_bytes()
    with pytest.raises(dfn.DatafunError, match="more follows"):
        dfn.load(put("a.arrow", data * 2)).count()


@both_forms
def test_a_damaged_offset_raises(form):
    data = Path(store(form, pa.table({"text": ["x" * 77, "y"]}))).read_bytes()
    put("a.arrow", data.replace(b"M\0\0\0N\0\0\0", b"M\0\0\x7fN\0\0\0"))
    with pytest.raises(dfn.DatafunError, match="damaged"):
        dfn.load("a.arrow").count()


def test_feather_1_is_named():
    with pytest.raises(dfn.DatafunError, match=r"Feather 1.*Convert it"):
        dfn.load(put("a.feather", b"FEA1" + bytes(20) + b"FEA1")).count()


@both_forms
def test_a_column_that_the_file_lacks_raises(form):
    with pytest.raises(dfn.DatafunError, match="'x', which the file lacks"):
        dfn.load(store(form, pa.Table.from_pylist(ROWS)), columns=["x"]).count()


def test_a_value_that_python_cannot_hold_names_its_column():
    table = pa.table({"n": [1], "day": pa.array([10**8], pa.date32())})
    with pytest.raises(dfn.DatafunError, match=r"column 'day'.*columns="):
        dfn.load(store("file", table)).count()


@pytest.mark.parametrize("sizes", [(9, 9), (9, 2), (2, 9), (9, 0), (0, 9), (9, 9, 9)], ids=str)
def test_files_joined_end_to_end_raise(sizes):
    table = pa.Table.from_pylist(ROWS)
    files = [Path(store("file", table.slice(0, size))).read_bytes() for size in sizes]
    Path("a.arrow").write_bytes(b"".join(files))
    with pytest.raises(dfn.DatafunError, match="joined end to end"):
        dfn.load("a.arrow").collect()


@pytest.mark.parametrize("name", ["a.arrow", "a.parquet"])
@pytest.mark.parametrize("value", [1e300, -1e39])
def test_a_number_too_large_for_float32_raises(name, value):
    rows = [{"x": 0.1}, {"x": float("inf")}, {"x": None}, {"x": value}]
    with pytest.raises(dfn.DatafunError, match=r"element 4.*does not fit"):
        dfn.load(rows).write(name, schema={"x": pa.float32()})


@pytest.mark.parametrize("name", ["a.arrows", "a.arrows.gz"])
def test_arrows_is_written_in_the_stream_form(name):
    dfn.load(ROWS).write(name)
    assert pa.ipc.open_stream(pa.input_stream(name)).read_all().to_pylist() == ROWS
