"""The sources whose caches the releases filled. They are frozen."""

import os
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.servers import gcs, web
from tests.stored import inputs, stored

FROM_API = {
    "one page": {"params": {"at": 10}},
    "LinkHeader": {"paginate": LinkHeader()},
    "NextUrl": {"paginate": NextUrl("next"), "params": {"key": "k"}},
    "Cursor": {"paginate": Cursor("cursor", "at", has_more="more")},
    "Page": {"paginate": Page(total_pages="pages")},
    "Offset": {"paginate": Offset("at", total="total")},
    "next_url_f": {"next_url_f": itemgetter("next")},
    "a body": {"paginate": Cursor("cursor", "at"), "method": "POST", "json": {"at": None}},
    "credentials": {
        "paginate": Page(total="total"),
        "headers": {"X-A": "1"},
        "auth_headers": {"Authorization": "Bearer made-up"},
    },
}

FROM_BUCKET = {
    "gcs": ("parts/*", {}),
    "gcs-text": ("odd/.a name: é?.txt", {}),
    "gcs-csv": ("a.csv", {}),
    "gcs-json": ("a.json", {"items": "rows"}),
    "gcs-jsonl": ("parts/*.jsonl", {}),
    "gcs-parquet": ("a.parquet", {}),
}


def read_api(name, session, folder):
    options = {"items": "data", "cache": True, "download_path": folder, **FROM_API[name]}
    return dfn.load("rest", f"{inputs.API}/numbers", session=session, **options).collect()


def read_bucket(name, folder):
    path, options = FROM_BUCKET[name]
    ds = dfn.load(name, f"gs://data/{path}", download_path=folder, **options)
    if name == "gcs":
        ds = ds.map(lambda local: (os.path.relpath(local, folder), Path(local).read_text()))
    return ds.collect()


def record():
    found = {}
    with web.serving(inputs.answer) as server, inputs.session_to(server) as session:
        for name in FROM_API:
            elements = read_api(name, session, folder=name)
            found[name] = stored.files_in(name), elements
    inputs.fill_bucket(bucket := gcs.Bucket())
    with web.serving(bucket) as server, patch.dict(os.environ, STORAGE_EMULATOR_HOST=server.url):
        for name in FROM_BUCKET:
            elements = read_bucket(name, folder=name)
            found[name] = stored.files_in(name), elements
    stored.save("caches", found)
