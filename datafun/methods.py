"""The families of `Dataset`'s methods. Each is imported when one of its methods is first used.

Importing them all would double the time that a program, or a worker process, takes to start.
"""

from typing import TYPE_CHECKING, TypeVar

from datafun.engine.fluent import Fluent
from datafun.util.late_imports import LateMethod

T = TypeVar("T", covariant=True)

FAMILIES = {
    "display.methods:DisplayMethods": [
        "show",
        "summary",
        "explain",
        "schema",
        "trace",
        "profile",
        "describe",
        "visualize",
        "__repr__",
        "_repr_html_",
    ],
    "operators.aggregate:AggregateMethods": ["aggregate"],
    "operators.arithmetic:ArithmeticMethods": [
        "__add__",
        "__radd__",
        "__sub__",
        "__rsub__",
        "__mul__",
        "__rmul__",
        "__truediv__",
        "__rtruediv__",
    ],
    "operators.batch:BatchMethods": ["batch", "window"],
    "operators.cache.method:CacheMethods": ["cache"],
    "operators.cast:CastMethods": ["cast"],
    "operators.concat:ConcatMethods": ["concat"],
    "operators.custom:CustomMethods": ["then", "pipe"],
    "operators.explode:ExplodeMethods": ["explode", "unpivot"],
    "operators.fields:FieldMethods": ["select", "drop", "rename", "assign"],
    "operators.flatten:FlattenMethods": ["flatten"],
    "operators.grouped:GroupByMethods": ["group_by", "agg", "value_counts"],
    "operators.interleave:InterleaveMethods": ["interleave"],
    "operators.join:JoinMethods": ["join"],
    "operators.map_batches:MapBatchesMethods": ["map_batches"],
    "operators.map_methods:MapMethods": ["map", "tap", "filter", "flat_map"],
    "operators.merge.method:MergeMethods": ["merge"],
    "operators.pack:PackMethods": ["pack"],
    "operators.parallel:ParallelMethods": ["parallel"],
    "operators.prefetch:PrefetchMethods": ["prefetch"],
    "operators.progress:ProgressMethods": ["progress"],
    "operators.random_map:RandomMapMethods": ["random_map"],
    "operators.repeat:RepeatMethods": ["repeat"],
    "operators.sampling:SamplingMethods": ["sampling", "sample"],
    "operators.shard:ShardMethods": ["shard"],
    "operators.shuffle:ShuffleMethods": ["shuffle"],
    "operators.slice:SliceMethods": ["limit", "skip", "enumerate"],
    "operators.sort:SortMethods": ["sort"],
    "operators.split:SplitMethods": ["split"],
    "operators.unique:UniqueMethods": ["unique"],
    "operators.zip:ZipMethods": ["zip"],
    "outputs.async_iteration:AsyncMethods": ["__aiter__"],
    "outputs.collect:CollectMethods": ["take", "take_while", "collect", "count", "to_pandas"],
    "outputs.fork:ForkMethods": ["fork"],
    "outputs.open:OpenMethods": ["open", "to_torch"],
    "outputs.to_arrow:ArrowMethods": ["to_arrow", "__arrow_c_stream__"],
    "outputs.to_dask:DaskMethods": ["to_dask"],
    "outputs.write:WriteMethods": ["write"],
    "outputs.write_elk:WriteElkMethods": ["write_elk"],
    "outputs.write_sql:WriteSQLMethods": ["write_sql"],
}

if TYPE_CHECKING:
    from datafun.display.methods import DisplayMethods
    from datafun.operators.aggregate import AggregateMethods
    from datafun.operators.arithmetic import ArithmeticMethods
    from datafun.operators.batch import BatchMethods
    from datafun.operators.cache.method import CacheMethods
    from datafun.operators.cast import CastMethods
    from datafun.operators.concat import ConcatMethods
    from datafun.operators.custom import CustomMethods
    from datafun.operators.explode import ExplodeMethods
    from datafun.operators.fields import FieldMethods
    from datafun.operators.flatten import FlattenMethods
    from datafun.operators.grouped import GroupByMethods
    from datafun.operators.interleave import InterleaveMethods
    from datafun.operators.join import JoinMethods
    from datafun.operators.map_batches import MapBatchesMethods
    from datafun.operators.map_methods import MapMethods
    from datafun.operators.merge.method import MergeMethods
    from datafun.operators.pack import PackMethods
    from datafun.operators.parallel import ParallelMethods
    from datafun.operators.prefetch import PrefetchMethods
    from datafun.operators.progress import ProgressMethods
    from datafun.operators.random_map import RandomMapMethods
    from datafun.operators.repeat import RepeatMethods
    from datafun.operators.sampling import SamplingMethods
    from datafun.operators.shard import ShardMethods
    from datafun.operators.shuffle import ShuffleMethods
    from datafun.operators.slice import SliceMethods
    from datafun.operators.sort import SortMethods
    from datafun.operators.split import SplitMethods
    from datafun.operators.unique import UniqueMethods
    from datafun.operators.zip import ZipMethods
    from datafun.outputs.async_iteration import AsyncMethods
    from datafun.outputs.collect import CollectMethods
    from datafun.outputs.fork import ForkMethods
    from datafun.outputs.open import OpenMethods
    from datafun.outputs.to_arrow import ArrowMethods
    from datafun.outputs.to_dask import DaskMethods
    from datafun.outputs.write import WriteMethods
    from datafun.outputs.write_elk import WriteElkMethods
    from datafun.outputs.write_sql import WriteSQLMethods

    class Methods(
        AggregateMethods[T],
        ArithmeticMethods[T],
        ArrowMethods[T],
        AsyncMethods[T],
        BatchMethods[T],
        CacheMethods[T],
        CastMethods[T],
        CollectMethods[T],
        ConcatMethods[T],
        CustomMethods[T],
        DaskMethods[T],
        DisplayMethods[T],
        ExplodeMethods[T],
        FieldMethods[T],
        FlattenMethods[T],
        ForkMethods[T],
        GroupByMethods[T],
        InterleaveMethods[T],
        JoinMethods[T],
        MapBatchesMethods[T],
        MapMethods[T],
        MergeMethods[T],
        OpenMethods[T],
        PackMethods[T],
        ParallelMethods[T],
        PrefetchMethods[T],
        ProgressMethods[T],
        RandomMapMethods[T],
        RepeatMethods[T],
        SamplingMethods[T],
        ShardMethods[T],
        ShuffleMethods[T],
        SliceMethods[T],
        SortMethods[T],
        SplitMethods[T],
        UniqueMethods[T],
        WriteMethods[T],
        WriteElkMethods[T],
        WriteSQLMethods[T],
        ZipMethods[T],
    ): ...

else:

    class Methods(Fluent[T]):
        # Makes a NumPy scalar on the left defer to the arithmetic methods.
        __array_ufunc__ = None

        def __dir__(self) -> list[str]:
            """A notebook's completion lists names, and then reads them without running code."""
            for names in FAMILIES.values():
                for name in names:
                    getattr(Methods, name)
            return super().__dir__()

    for place, names in FAMILIES.items():
        for name in names:
            setattr(Methods, name, LateMethod(Methods, name, f"datafun.{place}"))
