"""Progress bars for long resampling loops."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from xpmetrics.core.resampling import Floats
from xpmetrics.errors import import_optional_module

_UPDATE_COUNT = 100


def create_progress_bar(**options: Any) -> Any:
    return import_optional_module("tqdm.auto", "tqdm").tqdm(**options)


def evaluate_chunks(
    compute_values: Callable[[Floats], Floats], weight_chunks: Iterable[Floats], total: int, description: str | None
) -> Iterator[Floats]:
    """Yield the values of `total` resamples in chunks. With a `description`, show a progress bar.

    The chunks are split after their weights are drawn, so the bar does not change the random numbers.
    """
    if description is None:
        yield from map(compute_values, weight_chunks)
        return
    with create_progress_bar(total=total, desc=description) as progress_bar:
        for weights in weight_chunks:
            for part in np.array_split(weights, min(len(weights), -(-len(weights) * _UPDATE_COUNT // total))):
                yield compute_values(part)
                progress_bar.update(len(part))
