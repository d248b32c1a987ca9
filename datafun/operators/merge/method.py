"""The method `merge`, which checks its arguments and makes the step."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

from datafun.engine.fluent import Fluent, T
from datafun.operators.merge.node import How, Merge
from datafun.operators.merge.validation import VALIDATIONS
from datafun.spill import memory as sizes
from datafun.util import arguments
from datafun.util.keys import Fields, Key, key_function, tuple_hint
from datafun.util.reprs import shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

_HOWS = get_args(How)


class MergeMethods(Fluent[T]):
    def merge(
        self,
        other: Iterable[Any],
        on: Key[Any] | None = None,
        how: How = "inner",
        left_on: Key[T] | None = None,
        right_on: Key[Any] | None = None,
        suffix: str = "_right",
        name: str = "merge",
        *,
        validate: Literal["1:1", "1:m", "m:1", "m:m"] | None = None,
        memory: str | int = sizes.DEFAULT,
    ) -> "Dataset[dict[str, Any]]":
        """Join records with those of another dataset that have the same key, as in SQL.

        Rows come in this dataset's order, followed by any unmatched right rows. This dataset
        streams as long as `other` fits in `memory`, so put the smaller one on the right. A key of
        `None` or NaN matches nothing.

        Args:
            other: The right side: a dataset, another iterable of records, or a table such as a
                DataFrame.
            on: The key of both sides: a field, a nested path, a tuple of them, or a function.
            how: "inner" keeps only the matches. "left", "right" and "outer" also keep the unmatched
                rows of that side or of both, with `None` in the other side's fields. "semi" and
                "anti" give just the left rows that have a match, or have none.
            left_on: The key of this dataset, if the sides differ. Give `right_on` too.
            right_on: The key of `other`.
            suffix: Added to the name of a right field that the left row has too.
            name: The step's name in errors, summaries and diagrams.
            validate: "1:1", "1:m" or "m:1" makes it an error if a key repeats on a side that is
                marked 1. By default, and with "m:m", keys may repeat on both sides.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Raises:
            DataError: During the run, if `validate` fails, or if the two sides' keys are of kinds
                that can never be equal, such as text and numbers.

        Example:
            >>> orders = dfn.load([{"shop": 1, "amount": 5}, {"shop": 2, "amount": 7}])
            >>> orders.merge([{"shop": 1, "town": "Ely"}], on="shop", how="left").collect()
            [{'shop': 1, 'amount': 5, 'town': 'Ely'}, {'shop': 2, 'amount': 7, 'town': None}]
        """
        if on is not None and left_on is None and right_on is None:
            left = right = key_function("on", on)
        elif on is None and left_on is not None and right_on is not None:
            left, right = key_function("left_on", left_on), key_function("right_on", right_on)
        else:
            kind = TypeError if on is None else ValueError
            raise kind("merge needs either on, or both left_on and right_on")
        if (
            isinstance(left, Fields)
            and isinstance(right, Fields)
            and len(left.names) != len(right.names)
        ):
            raise ValueError("left_on and right_on must name the same number of fields")
        if not isinstance(suffix, str) or not suffix:
            raise ValueError(f'suffix must be text such as "_right", not {shorten(suffix)}')
        if how not in _HOWS:
            choices = arguments.nearest(how, _HOWS)
            raise ValueError(f"how cannot be {shorten(how)}. {choices} {tuple_hint(left, how)}")
        node = Merge(
            inputs=(self._plan_of("other", other),),
            left_key=left,
            right_key=right,
            how=how,
            suffix=suffix,
            validate=arguments.one_of("validate", validate or "m:m", VALIDATIONS),
            memory=sizes.in_bytes(memory),
            name=name,
        )
        return self._then(node)
