import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import put

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "datafun"]


def run(line, given=b"", **options):
    stream = {"input": given} if isinstance(given, bytes) else {"stdin": given}
    return subprocess.run([*COMMAND, *line.split()], capture_output=True, **stream, **options)


def cli(line, given=b"", **options):
    done = run(line, given, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_looking_and_converting():
    put("d/a.csv", "Name;Price\nCafé;1,5\nTea;2\n".encode("cp1252"))
    flags = "--encoding cp1252 --types Price=float --decimal ,"
    assert cli(f"show d/a.csv -n 1 {flags}") == (0, '{"Name": "Café", "Price": 1.5}\n', "")
    assert cli(f"count d d/*.csv --format csv {flags}") == (0, "4\n", "")
    schema = cli(f"schema d/a.csv {flags}")[1]
    assert " ".join(schema.split()) == "field type occurs Name str 2 of 2 Price float 2 of 2"
    assert cli(f"convert d/a.csv a.parquet --columns Price {flags}")[0] == 0
    assert dfn.load("a.parquet").collect() == [{"Price": 1.5}, {"Price": 2}]
    assert cli("--version")[1] == f"datafun {dfn.__version__}\n"
    assert "--on-error" in cli("show --help")[1]


def test_graph():
    put("a.sd", "\ufeffA --[odd]--> B\r\n")
    assert cli("graph a.sd") == (0, "a.html\n", "")
    assert cli("graph -", b"A --[odd]--> B") == (0, Path("a.html").read_text(), "")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("count absent.csv", "No file matches absent.csv"),
        ("count a.dat", "Give --format"),
        ("count a.jsonl", "a.jsonl, line 2"),
        ("count a.jsonl --delimiter ;", "no option"),
        ("count a.csv --types n=integer", "amount=float"),
        ("show a.jsonl -n -1", "0 or more"),
        ("convert a.jsonl a.xyz", "Give --to."),
        ("graph a.sd", "a.sd: line 1, column 3"),
        ("graph absent.sd", "absent.sd"),
        ("jobs absent.db", "no job store"),
        ("count - -", "only once"),
        ("convert - b.jsonl --resume", "Name a file"),
        ("convert a.jsonl - --rows-per-file 1", "several files"),
        ("convert a.jsonl - --to json --spreadsheet", "does not apply"),
        ("count - --format parquet", "datafun: standard input"),
        ("", "COMMAND"),
    ],
)
def test_a_mistake_is_one_line(line, said):
    put("a.jsonl", "1\n{\n"), put("a.sd", "A -> B")
    status, _, errors = cli(line)
    assert status
    assert said in errors
    assert errors.count("\n") == 1


def test_skipped_records_are_told_of():
    status, output, errors = cli(f"count {put('a.jsonl', '1' + os.linesep + '{')} --on-error skip")
    assert (status, output) == (0, "1\n")
    assert errors.startswith("datafun: Step 'jsonl' skipped 1 record")


@pytest.mark.parametrize(
    "line", ["show a.jsonl -n 40000", "convert a.jsonl -", "convert a.jsonl - --to csv"]
)
def test_a_closed_pipe_ends_it_quietly(line):
    put("a.jsonl", '{"text":"long enough to fill a pipe"}\n' * 40_000)
    os.mkdir("temporary")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {**os.environ, "TMPDIR": os.path.abspath("temporary")}
    with subprocess.Popen([*COMMAND, *line.split()], env=environment, **options) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert os.listdir("temporary") == []


def test_describe():
    put("a.jsonl", '{"a": {"b": "9"}}\n{"a": {"b": "10"}}\n')
    assert cli("describe a.jsonl") == (0, f"{dfn.load('a.jsonl').describe()}\n", "")
    assert cli("describe a.jsonl -n 1")[1] == f"{dfn.load('a.jsonl').describe(1)}\n"


def test_output_that_is_not_utf8():
    environment, line = {**os.environ, "PYTHONIOENCODING": "ascii"}, '{"é😀":1}\n'.encode()
    assert json.loads(cli("show -", line, env=environment)[1]) == {"é😀": 1}
    assert run("convert - -", line, env=environment).stdout == line
    assert cli("describe -", line, env=environment)[1].endswith(" @\n")


@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "avro"])
def test_each_format_goes_through_a_pipe(format):
    lines = b'{"a":"x","b":"1"}\n{"a":"y","b":"2"}\n'
    written = run(f"convert - - --to {format}", lines)
    assert (written.returncode, written.stderr) == (0, b"")
    flags = {"json": "--items .", "tsv": "--delimiter \\t"}.get(format, f"--format {format}")
    assert cli(f"convert - - {flags}", written.stdout) == (0, lines.decode(), "")


def test_a_late_field_is_in_the_header_on_standard_output():
    output = cli("convert - - --to csv", b'{"a":1}\n' * 3000 + b'{"a":1,"b":2}\n')[1].split()
    assert (output[0], output[1], output[-1], len(output)) == ("a,b", "1,", "1,2", 3002)


def test_standard_input_among_files_has_their_format():
    put("a.csv", "n,m\n1,2\n")
    assert cli("convert a.csv - out --to jsonl", b"n,m\n3,4\n")[0] == 0
    assert Path("out").read_text() == '{"n":"1","m":"2"}\n{"n":"3","m":"4"}\n'


@pytest.mark.parametrize(("offset", "count"), [(0, "3\n"), (2, "2\n")])
def test_a_redirected_file_is_read_from_where_it_stands(offset, count):
    with open(put("a.jsonl", "1\n2\n3\n"), "rb", buffering=0) as file:
        file.seek(offset)
        assert cli("count -", file) == (0, count, "")


def test_standard_input_may_be_a_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"1\n2\n")
        ours.shutdown(socket.SHUT_WR)
        assert cli("count -", theirs) == (0, "2\n", "")


def test_show_does_not_wait_for_the_end_of_a_pipe():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", "-", "-n", "1"], **pipes) as process:
        process.stdin.write(b"1\n2\n3\n")
        process.stdin.flush()
        assert (process.wait(), process.stdout.read()) == (0, b"1\n")


def test_messages_name_the_streams_and_stay_off_standard_output():
    status, output, errors = cli("count -", b"a,b\n1,2\n")
    assert (status, output) == (1, "")
    assert errors.startswith("datafun: standard input, line 1")
    assert "read as jsonl. For another, give --format" in errors
    status, output, errors = cli("convert - - --to csv", b'{"a":"=1","b":2}\n')
    assert (status, output, errors) == (0, "a,b\r\n'=1,2\r\n", "")


def test_binary_output_is_not_sent_to_a_terminal():
    ends = pytest.importorskip("pty").openpty()
    command = [*COMMAND, "convert", put("a.jsonl", "{}"), "-", "--to", "parquet"]
    done = subprocess.run(command, stdout=ends[1], stderr=subprocess.PIPE)
    for end in ends:
        os.close(end)
    assert (done.returncode, b"Redirect it" in done.stderr) == (1, True)


def test_a_file_that_may_be_data_is_settled_by_a_flag():
    put("in/a.jsonl", "1\n"), put("in/a.jsonl.1", "2\n")
    status, _, errors = cli("count in")
    assert (status, "--allowed-extensions jsonl,ndjson" in errors) == (1, True)
    assert cli("count in --allowed-extensions jsonl,ndjson") == (0, "1\n", "")
    assert cli("count in --allowed-extensions None") == (0, "2\n", "")


def test_an_array_gives_its_items():
    put("a.json", '[{"n": 1}, {"n": 2}]'), put("b.json", '{"n": [1]}')
    assert cli("count a.json a.json") == (0, "4\n", "")
    assert cli("count a.json --format json --columns n") == (0, "2\n", "")
    assert cli("count a.json --items .") == (0, "2\n", "")
    assert cli("count b.json") == (0, "1\n", "")


def test_flatten():
    put("a.jsonl", '{"a": {"b": 1, "c": [2]}}\n')
    assert cli("convert a.jsonl - --flatten") == (0, '{"a.b":1,"a.c":[2]}\n', "")
    assert cli("convert a.jsonl a.parquet --flatten")[0] == 0
    assert dfn.load("a.parquet").collect() == [{"a.b": 1, "a.c": [2]}]


@pytest.mark.parametrize("source", ["a.csv", "-"])
def test_inferred_types(source):
    put("a.csv", content := b"id,n\n007,1\n008,2\n")
    lines = '{"id":"007","n":1}\n{"id":"008","n":2}\n'
    assert cli(f"convert {source} - --types infer", content) == (0, lines, "")


def test_the_format_of_a_folder_a_lake_or_a_zip_is_found():
    dfn.load([{"n": 1, "k": 1}, {"n": 2, "k": 2}]).write("lake/k={k}/{part}.parquet")
    with zipfile.ZipFile("z.zip", "w") as archive:
        archive.write(put("d/a.jsonl", "1\n2\n3\n"))
    assert cli("count lake") == (0, "2\n", "")
    assert cli("count z.zip d") == (0, "6\n", "")
    assert "Give --format" in cli("count lake d")[2]


def test_a_sheet_and_a_footer():
    from tests.formats.xlsx.books import xlsx

    xlsx(["n"], [1], **{"2024": [["n"], [2], ["Total"]]})
    for sheet in "1", "2024":
        assert cli(f"show a.xlsx --sheet {sheet} --skip-footer 1") == (0, '{"n": 2}\n', "")
    assert cli("count - --skip-rows 1 --skip-footer 1", b"Title\nn\n1\nTotal\n") == (0, "1\n", "")


def test_a_formula_is_escaped_unless_raw_output_is_asked_for():
    put("a.jsonl", '{"a": "=A1"}\n')
    assert "'=A1" in cli("convert a.jsonl - --to csv")[1]
    assert cli("convert a.jsonl - --to csv --no-spreadsheet")[1].split() == ['"a"', '"=A1"']


def test_a_mended_input_is_resumed_only_when_told():
    put("a.jsonl", "1\n{\n")
    assert cli("convert a.jsonl b.jsonl --resume")[0] == 1
    put("a.jsonl", "1\n22\n")
    status, _, said = cli("convert a.jsonl b.jsonl --resume")
    assert (status, "--resume-anyway" in said) == (1, True)
    assert cli("convert a.jsonl b.jsonl --resume-anyway")[0] == 0
    assert dfn.load("b.jsonl").collect() == [1, 22]
