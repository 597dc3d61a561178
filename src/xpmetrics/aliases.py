"""The type aliases that every layer uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal

# The array libraries have no common static type. The public return types are in result_types.py.
type Array = Any
type Namespace = Any
# An array, a list, a data frame column or a sparse matrix.
type ArrayLike = Any
# A Python float for NumPy and host data, a 0-d array otherwise, or an array of such values.
type Result = Any
type Label = Any

# The values of `average` that return a scalar. None returns one value per class.
type ScalarAverage = Literal["binary", "micro", "macro", "present", "weighted", "samples"]
type Average = ScalarAverage | None
type Resize = Literal["bilinear", "trilinear"] | None
type Normalize = Literal["true", "pred", "all"] | None
type ZeroDivision = Literal["warn", "raise"] | float

# Unlike Iterable, this excludes a mapping, whose values would otherwise go unchecked.
type _Items[Item] = Sequence[Item] | Set[Item] | Iterator[Item]
# A metric's name, or a function of the counts.
type MetricOf[CountsType] = str | Callable[[CountsType], Any]
# One or several metrics. The keys of a mapping become the keys of the results.
type MetricsOf[CountsType] = MetricOf[CountsType] | _Items[MetricOf[CountsType]] | Mapping[str, MetricOf[CountsType]]
# The same, where the type of the counts depends on other arguments.
type MetricLike = MetricOf[Any]
type MetricsLike = MetricsOf[Any]
