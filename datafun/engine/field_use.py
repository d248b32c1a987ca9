"""Which fields of its record a function can touch, read from its bytecode.

Every use of the parameter must be `row["name"]`, `row.get("name", ...)` or `"name" in row`.
Anything else that names it means every field: unknown is slower, never different.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache, partial
from operator import itemgetter
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from datafun.engine.demand import Everything, Needs
from datafun.values.coroutines import unchecked
from datafun.values.field_paths import outer_names
from datafun.values.keys import Fields, identity
from datafun.values.reprs import FunctionName

#: These reach a function's variables without naming them.
_FRAME_READERS = frozenset(
    {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "f_locals"}
)
_VARIABLE_OPCODES = frozenset(dis.haslocal) | frozenset(dis.hasfree)
_JUMP_OPCODES = frozenset(dis.hasjrel) | frozenset(dis.hasjabs)
#: From Python 3.13, one instruction may do the work of two.
_DOUBLES = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_SYNONYMS = {
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_METHOD": "LOAD_ATTR",
    "PRECALL": "CALL",
}
#: These push a value, and take none from the stack.
_PUSHES = frozenset(
    {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "PUSH_NULL"}
)
_EMPTY_DISPLAYS = frozenset({"BUILD_LIST", "BUILD_MAP", "BUILD_SET", "BUILD_TUPLE"})
_CONVERTERS = int, float, str, bool, len, abs
#: An instruction that can change an object, or run code that does, has one of these in its name.
_CHANGING_WORDS = "CALL", "FUNCTION", "STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE"


class _Operation(NamedTuple):
    name: str
    argument: Any
    #: How it changes the stack's depth; `None` for a jump.
    effect: int | None
    is_jump_target: bool
    is_about_variable: bool


_NO_OPERATION = _Operation("", None, None, False, False)


def fields_used(f: object) -> Needs:
    """Give the fields that `f` can read of its first argument."""
    f = unchecked(f)
    found = _of_function(f, 0)
    return Everything(found.reason, FunctionName(f)) if isinstance(found, Everything) else found


def may_change_argument(f: object) -> bool:
    """Whether `f` may change what it is given. One that calls and stores nothing cannot."""
    if any(f is converter for converter in _CONVERTERS):
        return False
    return type(f) is not FunctionType or _calls_or_stores(f.__code__)


@lru_cache(maxsize=1024)
def _calls_or_stores(code: CodeType) -> bool:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("="):  # such as +=
            return True
        if any(word in instruction.opname for word in _CHANGING_WORDS):
            return True
    return False


def _of_function(f: object, position: int) -> Needs:
    if f is identity:
        return Everything("is the whole element")
    if type(f) is FunctionType:
        return _of_parameter(f.__code__, position)
    if type(f) is MethodType:
        return _of_function(f.__func__, position + 1)
    if type(f) is Fields:
        return outer_names(f.names)
    if type(f) is partial:
        return _of_function(f.func, position + len(f.args))
    if type(f) is itemgetter:
        names = f.__reduce__()[1]
        if all(type(name) is str for name in names):
            return frozenset(names)
        return Everything("has a key that is not text")
    call = vars(type(f)).get("__call__")
    if type(call) is FunctionType and not isinstance(f, type):
        return _of_function(call, position + 1)
    return Everything("is not written in Python, so what it reads cannot be seen")


@lru_cache(maxsize=1024)
def _of_parameter(code: CodeType, position: int) -> Needs:
    if position >= code.co_argcount:
        return Everything("takes the record through *args")
    return _of_variable(code, code.co_varnames[position])


def _of_variable(code: CodeType, variable: str) -> Needs:
    if readers := _FRAME_READERS.intersection(code.co_names):
        return Everything(f"uses {min(readers)}")
    if any(isinstance(text, str) and f"@{variable}" in text for text in code.co_consts):
        return Everything(f"has @{variable} in a text, by which pandas' query reaches it")
    is_cell = variable in code.co_cellvars or variable in code.co_freevars
    operations = list(_operations(code))
    fields: set[str] = set()
    for at, operation in enumerate(operations):
        if not operation.is_about_variable or not _names(operation, variable):
            continue
        if is_cell and operation.name in ("MAKE_CELL", "LOAD_CLOSURE", "LOAD_FAST"):
            continue  # the cell itself, on its way to inner code, which is looked at below
        if operation.name not in ("LOAD_FAST", "LOAD_DEREF"):
            return Everything(f"assigns to {variable}")
        field = _subscript(operations, at) or _get(operations, at) or _contains(operations, at)
        if field is None:
            return Everything(f'uses {variable} other than as {variable}["name"]')
        fields.add(field.argument)
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and variable in inner.co_freevars:
            found = _of_variable(inner, variable)
            if isinstance(found, Everything):
                return found
            fields |= found
    return frozenset(fields)


def _names(operation: _Operation, variable: str) -> bool:
    """Whether an operation names the variable. One that is not known may name several."""
    argument = operation.argument
    return variable in argument if isinstance(argument, tuple) else argument == variable


def _operations(code: CodeType) -> Iterator[_Operation]:
    """Give the instructions, in terms that are the same for each version of Python."""
    is_target = False
    previous = ""
    for instruction in dis.get_instructions(code):
        is_target = is_target or instruction.is_jump_target
        name = instruction.opname
        argument = instruction.argval
        if name == "EXTENDED_ARG":
            continue
        if name in _DOUBLES:
            for half, variable in zip(_DOUBLES[name], argument, strict=True):
                yield _Operation(half, variable, 1 if half == "LOAD_FAST" else -1, is_target, True)
                is_target = False
            continue
        effect = None
        if instruction.opcode not in _JUMP_OPCODES:
            effect = dis.stack_effect(instruction.opcode, instruction.arg)
        if name == "BINARY_OP" and instruction.argrepr == "[]":
            name = "BINARY_SUBSCR"
        elif name == "CALL" and previous == "PRECALL":
            name = "END_OF_CALL"
        is_about_variable = instruction.opcode in _VARIABLE_OPCODES
        yield _Operation(_SYNONYMS.get(name, name), argument, effect, is_target, is_about_variable)
        is_target = False
        previous = instruction.opname


def _reached_in_line(operations: list[_Operation], at: int) -> _Operation:
    """Give the operation at an index, unless a jump may bring another value to it."""
    if at < len(operations) and not operations[at].is_jump_target:
        return operations[at]
    return _NO_OPERATION


def _is_text(operation: _Operation) -> bool:
    return operation.name == "LOAD_CONST" and type(operation.argument) is str


def _subscript(operations: list[_Operation], at: int) -> _Operation | None:
    key, subscript = (_reached_in_line(operations, at + n) for n in (1, 2))
    return key if _is_text(key) and subscript.name == "BINARY_SUBSCR" else None


def _contains(operations: list[_Operation], at: int) -> _Operation | None:
    key = operations[at - 1]
    load, test = (_reached_in_line(operations, at + n) for n in (0, 1))
    is_in_line = load is not _NO_OPERATION
    return key if _is_text(key) and is_in_line and test.name == "CONTAINS_OP" else None


def _get(operations: list[_Operation], at: int) -> _Operation | None:
    method, key, following = (_reached_in_line(operations, at + n) for n in (1, 2, 3))
    is_method = method.name == "LOAD_ATTR" and method.argument == "get" and method.effect == 1
    if not is_method or not _is_text(key):
        return None
    if following.name == "CALL":
        return key if following.argument == 1 else None
    return key if _is_default(operations, at + 3) else None


def _is_default(operations: list[_Operation], begin: int) -> bool:
    """Whether a second argument begins there, and not the rest of the first, as in `"a" + x`."""
    first = _reached_in_line(operations, begin)
    if first.name not in _PUSHES and not (first.name in _EMPTY_DISPLAYS and first.argument == 0):
        return False
    depth = 0
    for at in range(begin, len(operations)):
        operation = _reached_in_line(operations, at)
        if depth == 1 and operation.name == "CALL":
            return bool(operation.argument == 2)
        if operation.effect is None:
            return False
        depth += operation.effect
        if depth < 1:
            return False
    return False
