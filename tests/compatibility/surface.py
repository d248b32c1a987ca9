"""The public names and signatures, as lines of text that each state one fact.

    Dataset.batch is a method
    Dataset.batch(size) position 0 or keyword, required
    Dataset.batch(drop_last) position 1 or keyword, default False

A compatible change only adds lines. Annotations, modules and base classes are left out.
"""

import dataclasses
import inspect
import io
import re
import runpy
import sys
from contextlib import chdir, redirect_stdout, suppress
from importlib import import_module
from inspect import Parameter
from tempfile import TemporaryDirectory
from typing import Unpack, get_args, get_origin
from unittest.mock import patch

import datafun as dfn
from tests.compatibility.stored import FIXTURES

LIST = FIXTURES.parent / "public-api.txt"
MODULES = ["datafun", "datafun.dataset", "datafun.paginate"]
#: Its entries need torch.
TORCH = "<to_torch>"
#: Public in spite of the underscore.
SPECIAL = re.compile(
    r"__(r?(add|sub|mul|truediv)|len|bool|iter|next|enter|exit|call|[gs]etitem|contains)__"
    r"|__array_ufunc__|_repr_html_|_generate_examples"
)


def recorded():
    return LIST.read_text(encoding="utf-8").splitlines() if LIST.exists() else []


def _shown(default):
    if inspect.isclass(default):
        return default.__name__
    return "a function" if callable(default) else repr(default)


def _factories(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {each.name: each.default_factory for each in fields if callable(each.default_factory)}


def _options(function, parameter):
    """The keywords that `**options` is declared to take."""
    declared = parameter.annotation
    if isinstance(declared, str) and declared.startswith("Unpack["):
        declared = eval(declared, function.__globals__)
    return list(get_args(declared)[0].__annotations__) if get_origin(declared) is Unpack else []


def _parameters(owner, function, has_self=False, factories=None):
    parameters = list(inspect.signature(function).parameters.values())[has_self:]
    for position, parameter in enumerate(parameters):
        name, kind, default = parameter.name, parameter.kind, parameter.default
        if factories and name in factories:
            default = factories[name]()
        need = "required" if default is Parameter.empty else f"default {_shown(default)}"
        if kind is Parameter.VAR_POSITIONAL:
            yield f"{owner}(*) any number of positions"
        elif kind is Parameter.VAR_KEYWORD:
            options = _options(function, parameter)
            yield from (f"{owner}({option}) keyword, optional" for option in options)
            if not options:
                yield f"{owner}(**) any keywords"
        elif kind is Parameter.KEYWORD_ONLY:
            yield f"{owner}({name}) keyword, {need}"
        elif kind is Parameter.POSITIONAL_ONLY:
            yield f"{owner}({name}) position {position}, {need}"
        else:
            yield f"{owner}({name}) position {position} or keyword, {need}"


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "datafun"


def _members(owner, kind, instance=None):
    own = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    attributes = {each.name for each in fields} | set(getattr(instance, "__dict__", ()))
    public = {name for name in own | attributes if not name.startswith("_")}
    for name in sorted(public | set(filter(SPECIAL.fullmatch, dir(kind)))):
        member = getattr(kind, name, None)
        if name in attributes or not callable(member):
            yield f"{owner}.{name} is an attribute"
            continue
        yield f"{owner}.{name} is a method"
        if not name.startswith("__"):  # Python passes their arguments
            has_self = inspect.isfunction(inspect.getattr_static(kind, name))
            yield from _parameters(f"{owner}.{name}", member, has_self)


def _class(owner, kind, instance=None):
    if inspect.isfunction(kind.__init__):
        yield from _parameters(owner, kind.__init__, True, _factories(kind))
    if dataclasses.is_dataclass(kind):
        yield f"{owner} has the fields {' '.join(each.name for each in dataclasses.fields(kind))}"
    members = _members(owner, kind, instance)
    if issubclass(kind, dfn.Config):  # its methods serve the source, not the user
        members = (entry for entry in members if entry.endswith(" is an attribute"))
    yield from members


def _exports():
    instances = {"DeadLetters": dfn.DeadLetters("a.jsonl"), "IterableDataset": dfn.load([])}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__} exports {name}"
            value = getattr(module, name)
            if inspect.isclass(value):
                yield from _class(name, value, instances.get(name))
            elif inspect.isfunction(value):
                yield from _parameters(name, value)


class _Idle(dfn.Job):
    key = "id"


def results():
    """Classes that are not exported go by the call that gives them."""
    ds = dfn.load([])
    with TemporaryDirectory() as folder, chdir(folder):
        return {
            "<write>": ds.write("a.jsonl"),
            "<Job.run>": _Idle("runs.db").run([]),
            "<group_by>": ds.group_by("n"),
            "<visualize>": ds.visualize(),
            "<Job.context>": _Idle().context,
        }


def _results():
    for owner, instance in results().items():
        if owner in ("<write>", "<Job.run>"):
            yield from _class(owner, type(instance))
        else:
            yield from _members(owner, type(instance), instance)


def _ids():
    for id in sorted(dfn.DATASETS):
        yield f"load has the id {id}"
        config = dfn.CONFIGS.get(id)
        if config and config.__name__ in dfn.__all__:
            yield f"load configures {id} with {config.__name__}"
        elif config:
            yield from _class(f"<config of {id}>", config)


def _help(*command):
    printed = io.StringIO()
    with (
        patch.object(sys, "argv", ["datafun", *command, "--help"]),
        patch.dict("os.environ", COLUMNS="200", NO_COLOR="1"),
        redirect_stdout(printed),
        suppress(SystemExit),
    ):
        runpy.run_module("datafun", run_name="__main__")
    return printed.getvalue()


def _command(*command):
    owner, text = " ".join(["$ datafun", *command]), _help(*command)
    for position, name in enumerate(re.findall(r"(?m)^  ([A-Z]\S*)", text)):
        yield f"{owner} takes {name} at position {position}"
    usage = text.partition("\n\n")[0]
    for flag, value in re.findall(r"\[(--?[\w-]+) ?([^]]*)\]", usage):
        yield f"{owner} takes {flag}{' VALUE' if value else ''}"
        if value.startswith("{"):
            yield from (f"{owner} takes {flag} {choice}" for choice in value[1:-1].split(","))


def _commands():
    yield from _command()
    for name in re.findall(r"(?m)^    (\w[\w-]*)", _help()):
        yield from _command(name)


def entries():
    return list(dict.fromkeys([*_exports(), *_results(), *_ids(), *_commands()]))


def torch_entries():
    return list(_members(TORCH, type(dfn.load([]).to_torch())))


def _repeats_dataset(entry, known):
    """Each source class has every member of `Dataset`. They are listed once."""
    found = re.fullmatch(r"(\w+)(\..*)", entry)
    if not found or found[1] == "Dataset":
        return False
    kind = getattr(dfn, found[1], object)
    return issubclass(kind, dfn.Dataset) and f"Dataset{found[2]}" in known


def record():
    """Appends what the list lacks, and never removes a line."""
    today = entries() + torch_entries()
    known, listed = set(today), set(recorded())
    new = [entry for entry in today if entry not in listed and not _repeats_dataset(entry, known)]
    with LIST.open("a", encoding="utf-8") as file:
        file.writelines(f"{entry}\n" for entry in new)
    print(f"Appended {len(new)} lines to {LIST.name}")
