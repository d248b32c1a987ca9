"""Pickles that hold nothing of the machine, the Python or the servers that they were made with.

Lambdas, tables, addresses and the working folder are stored as references. All of datafun's own
objects are pickled as in any program.
"""

import ast
import inspect
import os
import pickle
import sys
from functools import cache
from io import BytesIO

from tests.stored import chains, stored

SEARCH_URL = "http://the-search-server:9200"
_TABLES = {
    "pandas.DataFrame": chains.pandas_table,
    "polars.DataFrame": chains.polars_table,
    "pyarrow.Table": chains.arrow_table,
    "pyarrow.RecordBatch": lambda: chains.arrow_table().to_batches()[0],
}


@cache
def _lambdas_in(module):
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]


def _source_of(f):
    code = f.__code__
    _, *inside = code.co_positions()
    line, _, column, _ = next(place for place in inside if place[3])
    around = [
        node
        for node in _lambdas_in(f.__module__)
        if node.lineno == line and node.body.col_offset <= column < node.body.end_col_offset
    ]
    parameters = list(code.co_varnames[: code.co_argcount])
    [found] = [node for node in around if [each.arg for each in node.args.args] == parameters]
    return ast.unparse(found)


def _local_texts(given):
    texts = {os.getcwd(): stored.FOLDER, given.search_url: SEARCH_URL}
    return {local: stand_in for local, stand_in in texts.items() if local}


def general(text, given):
    for local, stand_in in _local_texts(given).items():
        text = text.replace(local, stand_in)
    return text


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        kind = type(value)
        table = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        if table in _TABLES:
            return "table", table
        if value is self.given:
            return ("given",)
        if value is not None and value is self.given.session:
            return ("session",)
        if inspect.isfunction(value) and value.__name__ == "<lambda>":
            return "lambda", value.__module__, _source_of(value)
        if kind is str and (text := general(value, self.given)) != value:
            return "text", text
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, reference):
        match reference:
            case "table", table:
                return _TABLES[table]()
            case ("given",):
                return self.given
            case ("session",):
                return self.given.session
            case "lambda", module, source:
                return eval(source, vars(sys.modules[module]))
            case "text", text:
                for local, stand_in in _local_texts(self.given).items():
                    text = text.replace(stand_in, local)
                return text


def dumps(value, given):
    pickler = _Pickler(data := BytesIO(), 5)
    pickler.given = given
    pickler.dump(value)
    return data.getvalue()


def loads(data, given):
    unpickler = _Unpickler(BytesIO(data))
    unpickler.given = given
    return unpickler.load()
