from PyInstaller.utils.hooks import collect_submodules

from datafun.formats.compression import CODECS

hiddenimports = collect_submodules("datafun", lambda name: "freezing" not in name)
hiddenimports += {codec.module for codec in CODECS.values()}
