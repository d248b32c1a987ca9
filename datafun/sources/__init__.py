"""Two names that `incremental` imports from here. They are defined in `datafun.builtin`."""
