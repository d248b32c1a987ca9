"""The name by which `Dataset.write_elk` imports the resumable sink."""

from datafun.connectors.elk.sink import ResumableIndexSink as ResumableIndexSink
