"""What holds for every format, on every storage and with every compression that it takes."""

import pickle
from pathlib import Path

import pytest

import datafun as dfn
from datafun.formats.registry import FORMATS
from tests.servers.web import Reply

RECORDS = [{"id": str(n), "text": f'é, "{n}"'} for n in range(4)]
#: Only for a format that does not hold those records, or needs options to read its own output.
ELEMENTS = {
    "text": [f"line {n}" for n in range(4)],
    "tar": [{"__key__": f"é{n}", "jpg": bytes(n), "json": b"{}"} for n in range(4)],
}
READ_OPTIONS = {"json": {"items": "."}}


class Output:
    """Some elements of one format, and a folder for them."""

    def __init__(self, entry, folder, compression=""):
        self.entry, self.folder = entry, folder
        self.suffix = entry.extensions[0] + compression
        self.elements = ELEMENTS.get(entry.name, RECORDS)
        self.file = f"{folder}/a{self.suffix}"
        self.parts = f"{folder}/part-{{part}}{self.suffix}"

    def load(self, *what, **options):
        what = what or [f"{self.folder}/*{self.suffix}"]
        return dfn.load(*what, **READ_OPTIONS.get(self.entry.name, {}), **options)

    def in_parts(self):
        dfn.load(self.elements).write(self.parts, rows_per_file=2)
        return self.load()

    def stopping_at(self, stop, seen):
        def element(n):
            if n == stop:
                raise KeyboardInterrupt
            seen.append(n)
            return self.elements[n]

        return dfn.load(range(len(self.elements))).map(element)


def cases():
    for name, entry in FORMATS.items():
        for storage in "local", "fsspec", "gcs":
            # Compression knows nothing of storages, so one kind will do for the remote ones.
            suffixes = [".gz", ".bz2", ".xz", ".zst"] if storage == "local" else [".gz"]
            for suffix in ["", *suffixes] if entry.compressible else [""]:
                yield pytest.param((entry, storage, suffix), id=f"{name}{suffix}-{storage}")


@pytest.fixture(params=list(cases()))
def output(request, tmp_path):
    entry, storage, compression = request.param
    if storage == "gcs":
        request.getfixturevalue("emulator")
    root = {"local": "", "fsspec": "memory://", "gcs": "gs://data/"}[storage]
    return Output(entry, root + tmp_path.name, compression)


@pytest.fixture(params=FORMATS)
def local(request):
    return Output(FORMATS[request.param], "out")


def test_what_is_written_reads_back(output):
    written = dfn.load(output.elements).write(output.file)
    assert written.rows == len(output.elements)
    assert output.load(output.file).collect() == output.elements


def test_a_read_resumes_at_every_position(output):
    dfn.load(output.elements).write(output.file)
    ds = output.load(output.file)
    with ds.open() as run:
        states = [pickle.dumps(run.state_dict())]
        states += [pickle.dumps(run.state_dict()) for _ in run]
    for taken, state in enumerate(states):
        with ds.open(pickle.loads(state)) as run:
            assert list(run) == output.elements[taken:]


def test_an_interrupted_write_of_parts_carries_on(output):
    options, seen = {"rows_per_file": 2, "resume": True, "checkpoint_every": 0}, []
    with pytest.raises(KeyboardInterrupt):
        output.stopping_at(3, []).write(output.parts, **options)
    output.stopping_at(None, seen).write(output.parts, **options)
    assert seen[0] > 0
    assert output.load().collect() == output.elements


def test_shards_are_disjoint_and_complete(output):
    ds = output.in_parts()
    shards = [element for index in range(2) for element in ds.shard(2, index)]
    assert sorted(shards, key=output.elements.index) == output.elements


def test_parallel_reading_changes_nothing(output, threads):
    ds = output.in_parts().map(repr).parallel(2, executor=threads)
    assert ds.collect() == list(map(repr, output.elements))


def test_parallel_writing_changes_nothing(local, threads):
    copy = Output(local.entry, "copy")
    local.in_parts().parallel(2, executor=threads).write(copy.parts)
    assert copy.load().collect() == local.elements


def test_one_file_is_continued_if_the_format_is_appendable(local):
    options, seen = {"resume": True, "checkpoint_every": 0}, []
    if not local.entry.appendable:
        with pytest.raises(ValueError, match="numbered parts"):
            local.stopping_at(None, seen).write(local.file, **options)
        return
    with pytest.raises(KeyboardInterrupt):
        local.stopping_at(3, []).write(local.file, **options)
    local.stopping_at(None, seen).write(local.file, **options)
    assert seen[0] > 0
    assert local.load().collect() == local.elements


def test_a_compression_suffix_is_refused_unless_the_format_is_compressible(local):
    if local.entry.compressible:
        dfn.load(local.elements).write(local.file + ".gz")
        assert Path(local.file + ".gz").read_bytes().startswith(b"\x1f\x8b")
        return
    with pytest.raises(ValueError, match="drop the last suffix"):
        dfn.load(local.elements).write(local.file + ".gz")


def test_no_elements_make_a_file_that_reads_as_none(local):
    dfn.load([]).write(local.file)
    assert local.load().collect() == []


def test_its_id_reads_a_folder(local):
    local.in_parts()
    assert local.load(local.entry.name, local.folder).collect() == local.elements


def test_its_gcs_id_reads_an_object_that_is_stored_gzipped(local, bucket):
    dfn.load(local.elements).write(local.file)
    url = bucket.put("no-extension", Path(local.file).read_bytes(), gzipped=True)
    assert local.load(f"gcs-{local.entry.name}", url).collect() == local.elements


def test_a_web_address_is_read(local, serve):
    dfn.load(local.elements).write(local.file)
    server = serve(lambda request: Reply(Path(local.file).read_bytes()))
    assert local.load(f"{server.url}/a{local.suffix}").collect() == local.elements


def test_include_path_names_the_file(local):
    dfn.load(local.elements).write(local.file)
    assert {record["path"] for record in local.load(include_path=True)} == {local.file}


def test_columns_are_picked_in_the_order_given(local):
    if local.elements is RECORDS:
        local.in_parts()
        assert local.load(columns=["text"]).take(1) == [{"text": 'é, "0"'}]
        assert list(local.load(columns=["text", "id"]).take(1)[0]) == ["text", "id"]
