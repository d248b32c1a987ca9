from datafun.builtin import BuiltIn as BuiltIn
