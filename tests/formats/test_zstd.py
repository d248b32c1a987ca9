import sys
from pathlib import Path
from random import Random

import pytest

import datafun as dfn
from tests.helpers import put

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@pytest.mark.parametrize("window_log", [28, 31])
def test_a_long_window_is_read(window_log):
    """The frame is what `zstd --long` makes of a pipe: it declares the whole window."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
    put("a.txt.zst", compressor.compress(b"line\n") + compressor.flush())
    assert dfn.load("a.txt.zst").collect() == ["line"]


def test_damage_to_a_file_of_ours_raises():
    dfn.load([Random(0).randbytes(10).hex()]).write("a.txt.zst")
    data = bytearray(Path("a.txt.zst").read_bytes())
    data[15] ^= 1  # so short a text is stored as it is
    with pytest.raises(dfn.DatafunError, match="checksum"):
        dfn.load(put("a.txt.zst", data)).collect()
