"""The library's own objects, as they end up in a user's stored data. The cases are frozen.

A pickle names the module of each class, so those names must keep resolving.
"""

import dataclasses
import pickle
import sys
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace
from unittest.mock import patch

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.stored import calls, stored
from tests.stored.chains import Given

STORE = stored.FIXTURES / "objects.db"


def rows():
    return dfn.load([{"n": 1, "town": "Ely"}, {"n": 4}]).select("n")


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def failure():
    heard = []
    stored.put_files({"spoiled.jsonl": "1\n{\n"})
    dfn.load("spoiled.jsonl", on_error=heard.append).collect()
    return heard[0]


class Sharing(dfn.Job):
    key = "n"

    def prepare(self, items):
        self.context.seen = []
        return items

    def process(self, item):
        self.context.seen.append(self.context)
        yield item


def sharing_job():
    return Sharing(f"{mkdtemp(dir='.')}/runs.db")


def status():
    job = sharing_job()
    job.run(rows())
    return job.status()


def context():
    job = sharing_job()
    job.context.limit = 3
    return job.context


def context_in_process():
    job = sharing_job()
    job.run([{"n": 1}])
    return job.context.seen.pop()


def flow_stats():
    flow = dfn.Flow("numbers --> total", {"numbers": dfn.load(range(4)), "total": sum})
    flow.run()
    return flow.stats


def run_stats():
    with rows().open() as run:
        list(run)
        return run.stats


def use_missing_extra():
    with patch.dict(sys.modules, pandas=None):
        rows().to_pandas()


def read_twice():
    once = dfn.load(iter([1]))
    once.collect()
    once.collect()


def config(id, *arguments, **options):
    return lambda: dfn.CONFIGS[id](*arguments, **options)


ERRORS = {
    "DatafunError": lambda: dfn.DatafunError("said"),
    "DatafunWarning": lambda: dfn.DatafunWarning("said"),
    "UnrecognizedDatasetError": lambda: raised(lambda: dfn.load("nothing")),
    "NoFilesError": lambda: raised(dfn.load("/no-such-folder/a.csv").collect),
    "DataError": lambda: failure().error,
    "MissingFieldError": lambda: raised(rows().select("m").collect),
    "MissingExtraError": lambda: raised(use_missing_extra),
    "ServiceError": lambda: raised(dfn.load("sql", url="sqlite://", query="select x").collect),
    "RunError": lambda: raised(read_twice),
    "FlowError": lambda: raised(lambda: dfn.Flow("A -->")),
    "CheckpointError": lambda: raised(lambda: rows().open({"format": 99, "chain": []})),
}

CASES = ERRORS | {
    "Failure": failure,
    "StartOfStream": lambda: dfn.StartOfStream(2),
    "PullStream": lambda: dfn.PullStream(sender="a", receiver="b"),
    "Stream": lambda: dfn.Stream([1]),
    "EndOfStream": lambda: dfn.EndOfStream(),
    "Outcome": lambda: dfn.Outcome("odd", 1),
    "Written": lambda: rows().write("out.jsonl"),
    "Skip": lambda: dfn.Skip("said"),
    "Stop": lambda: dfn.Stop("said"),
    "Abort": lambda: dfn.Abort("said"),
    "report": lambda: sharing_job().run(rows()),
    "status": status,
    "context": context,
    "context in process": context_in_process,
    "show": lambda: rows().show(),
    "summary": lambda: rows().concat([]).summary(),
    "schema": lambda: rows().concat([1]).schema(),
    "info": lambda: rows().info(),
    "trace": lambda: rows().trace(3),
    "describe": lambda: rows().concat([{"town": "Ely"}]).describe(),
    "profile": lambda: rows().profile(),
    "flow stats": flow_stats,
    "LinkHeader": lambda: LinkHeader(has_more="more"),
    "NextUrl": lambda: NextUrl("next", total="total"),
    "Cursor": lambda: Cursor("next", "at"),
    "Page": lambda: Page("p", 0, "pages"),
    "Offset": lambda: Offset("at", 1),
    "DeadLetters": lambda: dfn.DeadLetters("/no-such-folder/dead.jsonl"),
    "Config": lambda: dfn.Config(path="a"),
    "text config": config("text", "a", strip=False),
    "csv config": config("csv", "a", delimiter=";", types={"n": int}),
    "json config": config("json", "a", items="."),
    "jsonl config": config("jsonl", "a", columns=["n"]),
    "parquet config": config("parquet", "a", include_path=True),
    "gcs config": config("gcs", "gs://data/a", cache=False),
    "gcs-text config": config("gcs-text", "gs://data/a", project="p", strip=True),
    "gcs-csv config": config("gcs-csv", "gs://data/a", skip_rows=1),
    "gcs-json config": config("gcs-json", "gs://data/a", items="."),
    "gcs-jsonl config": config("gcs-jsonl", "gs://data/a", anonymous=True),
    "gcs-parquet config": config("gcs-parquet", "gs://data/a", columns=["n"]),
    "elk config": config("elk", index="a", tiebreaker="n"),
    "rest config": config("rest", "http://127.0.0.1:9", paginate=Page()),
    "sql config": config("sql", "a.db", "select 1"),
}


def full_config(id, extension, options):
    options = calls.listed(Given(), extension) | options | {"on_error": "skip"}
    del options["name"]
    return config(id, "gs://data/a", **options | (calls.BUCKET if "gcs" in id else {}))


CASES_1_1 = CASES | {
    **{
        f"{id} config, every option": full_config(id, *options)
        for format, options in calls.FORMATS.items()
        for id in (format, f"gcs-{format}")
    },
    "files config": config("files", "a", allowed_extensions=["png"]),
    "elk config with slices": config("elk", index="a", slices=2, auth=calls.sign, retries=1),
    "rest config with a body": config("rest", "http://127.0.0.1:9", method="PUT", idempotent=True),
    "LinkHeader that carries": lambda: LinkHeader(total="total", carry=["key"]),
    "NextUrl that carries": lambda: NextUrl("next", has_more="more", carry=["key"]),
    "Written in parts": lambda: rows().write("{part}.jsonl", rows_per_file=1),
    "Written to a table": lambda: rows().write_sql("out.db", "t", mode="replace"),
    "explain": lambda: rows().explain(),
    "stats": run_stats,
}


def contents(value):
    """What a user can read from a value, in builtins."""
    if isinstance(value, Exception):
        builtins = {kind for kind in type(value).__mro__ if kind.__module__ == "builtins"}
        return type(value).__name__, str(value), builtins
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value)]
        return {name: contents(getattr(value, name)) for name in names}
    if isinstance(value, SimpleNamespace):
        return {name: contents(value[name]) for name in vars(value)}
    if isinstance(value, dfn.DeadLetters):
        return value.path
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(contents, value))
    return str(value) if isinstance(value, str) else value


def holds(now, then):
    """Equal, except that a class may have gained fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


class Keeping(dfn.Job):
    """Its results are its items."""

    key = "name"


class Failing(dfn.Job):
    """Its failures hold each object, as the item and, if it is an error, as the error."""

    key = "name"

    def process(self, item):
        raise item["value"] if item["name"] in ERRORS else ValueError("said")


def waiting(values):
    """A chain whose checkpoint holds all the values, once it has given its first element."""
    return dfn.load([[None, *values]]).flat_map()


def record():
    cases = CASES if stored.recording() == "1.0" else CASES_1_1
    values = {name: make() for name, make in cases.items()}
    # The tuple makes a store pickle even those that equal their JSON.
    items = [{"name": name, "value": value, "tuple": ()} for name, value in values.items()]
    found = {name: (pickle.dumps(value), contents(value)) for name, value in values.items()}

    dfn.load(items).map(int, on_error=dfn.DeadLetters("dead.jsonl")).collect()
    found["dead letters"] = Path("dead.jsonl").read_bytes()
    with waiting(items).open() as run:
        next(run)
        found["checkpoint"] = run.state_dict()
    stored.save("objects", found)

    assert Keeping("runs.db").run(items).processed == len(items)
    assert Failing("runs.db").run(items).failed == len(items)
    stored.keep("runs.db", "objects.db")
