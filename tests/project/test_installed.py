"""The package as a user gets it."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import datafun
from tests.helpers import ROOT, put, python, unavailable


def run(*command):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_it_installs_and_runs_outside_the_checkout(origin, tmp_path):
    if origin == "wheel":
        run("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        package = next(tmp_path.glob("dist/*.whl"))
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        unavailable("this is no git clone")
    run("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", package)
    put("a.csv", "n\n1\n2\n")
    code = (
        "import sys; sys.path.insert(0, 'site'); import datafun as d;"
        "print(d.__file__, d.load('a.csv').count())"
    )
    assert python(code).endswith("site/datafun/__init__.py 2")
    assert (tmp_path / "site/datafun/py.typed").exists()
    assert run("site/bin/datafun", "count", "a.csv") == "2\n"


def test_the_demo():
    assert "Paid in all: " in run(ROOT / "examples" / "demo.py")


def test_importing_loads_no_heavy_package():
    loaded = python("import sys; from datafun import *; print(*sys.modules)").split()
    heavy = {"google", "elasticsearch", "requests", "pyarrow", "tqdm", "fsspec", "sqlalchemy"}
    assert heavy.isdisjoint(name.partition(".")[0] for name in loaded)


@pytest.mark.slow
def test_types_flow_through_a_chain(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    put(
        "use.py",
        """
from typing import assert_type
import datafun as dfn

assert_type(dfn.load([1]).map(str).take(1), list[str])
assert_type(dfn.load([[1]]).flat_map().filter(bool).zip("a").collect(), list[tuple[int, str]])
assert_type(dfn.load(lambda: ["a"]).flat_map(str.encode).limit(1).cache(), dfn.Dataset[int])
""",
    )
    assert "Success" in run("-m", "mypy", "--follow-imports=silent", "use.py")


def test_type_checkers_see_every_public_name():
    source = ast.parse((ROOT / "datafun" / "__init__.py").read_text())
    imports = next(node for node in source.body if isinstance(node, ast.If)).body
    assert sorted(alias.name for line in imports for alias in line.names) == sorted(datafun.__all__)


def test_the_extra_all_holds_every_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = sorted(name for name in extras.keys() - {"all", "dev", "docs"} if extras[name])
    assert extras["all"] == [f"datafun[{','.join(wanted)}]"]


@pytest.mark.slow
def test_a_frozen_program_has_the_modules_that_are_imported_on_first_use(monkeypatch, tmp_path):
    monkeypatch.setenv("PYINSTALLER_CONFIG_DIR", str(tmp_path))
    put(
        "app.py",
        "import datafun as dfn\n"
        "dfn.load([{'n': 2}, {'n': 1}]).sort('n').write('a.csv.gz')\n"
        "print(dfn.load('a.csv.gz').collect())",
    )
    # It needs none of these, which would take minutes to gather.
    others = packages_distributions().keys() - {"datafun", "isal", "msgspec", "filelock", "tqdm"}
    excluded = [f"--exclude-module={name}" for name in others if name.isidentifier()]
    run("-m", "PyInstaller", f"--paths={ROOT}", *excluded, "app.py")
    assert subprocess.check_output("dist/app/app", text=True) == "[{'n': '1'}, {'n': '2'}]\n"
