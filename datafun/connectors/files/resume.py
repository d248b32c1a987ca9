"""The name by which `Dataset.write` imports the resumable sink."""

from datafun.connectors.files.sink import ResumableFileSink as ResumableFileSink
