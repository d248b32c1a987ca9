"""What the docstrings of the public surface leave out."""

import dataclasses
import dis
import doctest
import inspect
import re
from contextlib import chdir
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Unpack, get_args, get_origin

import datafun as dfn
from datafun.concurrency.call_options import CallOptions

#: What annotations name, though their modules import it only for type checkers.
TYPE_CHECKING_NAMES = {"CallOptions": CallOptions}
MODULES = ["datafun", "datafun.dataset", "datafun.paginate"]
SECTION = re.compile(r"^(Args|Attributes):\n((?: .*\n|\n)*)", re.MULTILINE)
ENTRY = re.compile(r"^ {4}\\?\*?\\?\*?(\w+)(?: \(.*?\))?:\s+(?= {4}\S|\S)", re.MULTILINE)


def docstring(subject):
    """A method inherits its docstring. A class does not, as `help` would not show it."""
    if not inspect.isclass(subject):
        return inspect.getdoc(subject) or ""
    text = inspect.cleandoc(subject.__doc__ or "")
    is_made_by_dataclass = text.startswith(f"{subject.__name__}(")
    return "" if is_made_by_dataclass else text


def explained(text):
    """The names that `Args:` and `Attributes:` have words for."""
    names = set()
    for _, body in SECTION.findall(text + "\n"):
        for entry in re.split(r"\n(?= {4}\S)", body):
            names.update(ENTRY.findall(entry))
    return names


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "datafun"


def _members(kind):
    own = {name for base in kind.__mro__ if _is_ours(base) or base is kind for name in vars(base)}
    public = {name for name in own if not name.startswith("_") or name == "_generate_examples"}
    return {name: inspect.getattr_static(kind, name) for name in sorted(public)}


def _is_method(member):
    return inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)


def _with_methods(name, kind):
    yield name, kind
    if issubclass(kind, dfn.Config):  # its methods serve the source, not the user
        return
    for member_name, member in _members(kind).items():
        if _is_method(member):
            yield f"{name}.{member_name}", getattr(kind, member_name)


class _Idle(dfn.Job):
    key = "id"


def _results():
    """A class that is not exported goes by the call that gives it."""
    ds = dfn.load([])
    with TemporaryDirectory() as folder, chdir(folder):
        return {
            "<Job.run>": _Idle("runs.db").run([]),
            "<group_by>": ds.group_by("n"),
            "<visualize>": ds.visualize(),
            "<Job.context>": _Idle().context,
        }


def _roots():
    yield from {"Dataset": dfn.Dataset, "DatasetSource": dfn.DatasetSource}.items()  # bases first
    for module in map(import_module, MODULES):
        yield from ((name, getattr(module, name)) for name in module.__all__)
    yield from ((config.__name__, config) for config in dfn.CONFIGS.values() if _is_ours(config))
    yield from ((name, type(result)) for name, result in _results().items())


def subjects(roots=None):
    """Each class, function and method, once, by the first name that it is found under."""
    names = {}
    for name, root in roots or _roots():
        if inspect.isclass(root):
            for each_name, each in _with_methods(name, root):
                names.setdefault(each, each_name)
        elif inspect.isfunction(root):
            names.setdefault(root, name)
    return {name: subject for subject, name in names.items()}


def _options(function, parameter):
    """The keywords that `**options` is declared to take."""
    declared = parameter.annotation
    if isinstance(declared, str) and declared.startswith("Unpack["):
        declared = eval(declared, vars(import_module(function.__module__)) | TYPE_CHECKING_NAMES)
    return list(get_args(declared)[0].__annotations__) if get_origin(declared) is Unpack else []


def _parameters(function):
    """The names to explain, and whether the function takes other keywords too."""
    names, takes_any = set(), False
    for parameter in inspect.signature(function).parameters.values():
        is_open = parameter.kind is parameter.VAR_KEYWORD
        options = _options(function, parameter) if is_open else []
        names.update(options or [parameter.name])
        takes_any |= is_open and not options
    return names - {"self"}, takes_any


def _attributes(kind):
    annotated = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    values = {name for name, member in _members(kind).items() if not _is_method(member)}
    steps = dis.get_instructions(kind.__init__) if inspect.isfunction(kind.__init__) else ()
    set_in_init = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {name for name in annotated | values | set_in_init if not name.startswith("_")}


def _is_explained_elsewhere(kind, name):
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property) and inspect.getdoc(member):
        return True
    return any(name in explained(docstring(base)) for base in kind.__mro__[1:])


def _names_of_class(kind):
    """What its docstring must explain, what it may, and whether it takes other keywords."""
    is_made_here = inspect.isfunction(kind.__init__)
    needed, takes_any = _parameters(kind.__init__) if is_made_here else (set(), False)
    if not hasattr(dfn, kind.__name__) and not dataclasses.is_dataclass(kind):
        needed = set()  # a result, which users do not make
    if dataclasses.is_dataclass(kind):
        needed |= {field.name for field in dataclasses.fields(kind)}
    attributes = _attributes(kind)
    if not issubclass(kind, dfn.Config):
        needed |= {name for name in attributes if not _is_explained_elsewhere(kind, name)}
    public = {name for name in needed if not name.startswith("_")}
    return public, public | attributes, takes_any


def examples(subject):
    return doctest.DocTestParser().get_examples(docstring(subject))


def gaps(subject):
    text = docstring(subject)
    summary = text.partition("\n\n")[0]
    if not summary or summary.startswith(">>>") or summary.partition("\n")[0].endswith(":"):
        yield "no summary"
    elif "\n" in summary:
        yield "a summary of more than one line"
    if not examples(subject) or not re.search(r"(?m)^Examples?:$", text):
        yield "no example"
    if inspect.isclass(subject):
        needed, known, takes_any = _names_of_class(subject)
    else:
        needed, takes_any = _parameters(subject)
        known = needed
    yield from (f"leaves out {name}" for name in sorted(needed - explained(text)))
    if not takes_any:
        yield from (f"has no such name as {name}" for name in sorted(explained(text) - known))
