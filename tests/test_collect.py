import numpy as np
import pytest

import datafun as dfn

LONG = 2**53 + 1


@pytest.mark.parametrize(
    "wrap", [lambda v: {0: v}, lambda v: (v,), lambda v: v], ids=["dict", "tuple", "bare"]
)
@pytest.mark.parametrize(
    "values", [[LONG, None], [LONG, 1.5], [np.int64(LONG), None]], ids=["none", "float", "numpy"]
)
def test_to_pandas_rounds_no_integer(wrap, values):
    assert int(dfn.load(values).map(wrap).to_pandas()[0][0]) == LONG
