import os
import subprocess
import sys

import pytest

import datafun as dfn
from tests.helpers import put

COMMAND = [sys.executable, "-m", "datafun"]


def cli(line):
    done = subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_looking_and_converting():
    put("d/a.csv", "Name;Price\nCafé;1,5\nTea;2\n".encode("cp1252"))
    flags = "--encoding cp1252 --types Price=float --decimal ,"
    assert cli(f"show d/a.csv -n 1 {flags}") == (0, '{"Name": "Café", "Price": 1.5}\n', "")
    assert cli(f"count d d/*.csv --format csv {flags}") == (0, "4\n", "")
    assert cli(f"schema d/a.csv {flags}")[1].split() == [
        "field",
        "type",
        "Name",
        "str",
        "Price",
        "float",
    ]
    assert cli(f"convert d/a.csv a.parquet --columns Price {flags}")[0] == 0
    assert dfn.load("a.parquet").collect() == [{"Price": 1.5}, {"Price": 2}]
    assert cli("--version")[1] == f"datafun {dfn.__version__}\n"
    assert "--on-error" in cli("show --help")[1]


def test_graph():
    put("a.sd", "\ufeffA --[odd]--> B\r\n")
    assert cli("graph a.sd") == (0, "a.html\n", "")
    assert os.path.getsize("a.html")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("count absent.csv", "No file matches absent.csv"),
        ("count a.dat", "Give --format"),
        ("count a.jsonl", "a.jsonl, line 2"),
        ("count a.jsonl --delimiter ;", "no option"),
        ("count a.csv --types n=integer", "amount=float"),
        ("show a.jsonl -n -1", "0 or more"),
        ("convert a.jsonl a.xyz", "none of the extensions"),
        ("graph a.sd", "a.sd: line 1, column 3"),
        ("graph absent.sd", "absent.sd"),
        ("jobs absent.db", "no job store"),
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


def test_a_closed_pipe_ends_it_quietly():
    put("a.jsonl", "1\n" * 200_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", "a.jsonl", "-n", "200000"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
