"""Decision thresholds and bin edges, as probabilities and as logits."""

import functools
import math
import operator
from typing import Any, Literal

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import HOST, Backend, call_without_float_warnings
from xpmetrics.formulas.probabilities import compute_sigmoid
from xpmetrics.inputs.arrays import read_list

type Bins = int | Literal["auto"] | tuple[float, ...]  # A bin count, "auto", or edges in the units of the scores.
type ValuesByScoreType = dict[str, Array]

MAX_BIN_COUNT = 1 << 20  # With more bins, a bin index computed in float32 could be off by more than 1.
# With bins="auto", the bins are uniform in log-odds from -32 to 32, with an edge at every probability k / 60.
AUTO_BINS, AUTO_BINS_PER_LOGIT, AUTO_CALIBRATION_BINS = 2048, 32, 60
DEFAULT_THRESHOLDS: ValuesByScoreType = {"proba": np.array([0.5]), "logits": np.zeros(1)}


def from_proba(proba: Array) -> ValuesByScoreType:
    return {"proba": proba, "logits": call_without_float_warnings(lambda: np.log(proba / np.maximum(1 - proba, 0)))}


def from_logits(logits: Array) -> ValuesByScoreType:
    return {"proba": compute_sigmoid(HOST.xp, logits), "logits": logits}


class Thresholds:
    """Thresholds (or bin edges), cached for each score type, dtype and backend."""

    def __init__(self, values_by_score_type: ValuesByScoreType) -> None:
        self.values_by_score_type = values_by_score_type
        self._cache: dict[Any, Array] = {}

    def cast_for_scores(self, scores: Array, score_type: str, backend: Backend) -> Array:
        """Return the thresholds in the precision of `scores`, so that float32(0.7) compares equal to 0.7."""
        key = (score_type, scores.dtype, backend)
        if key not in self._cache:
            use_float32 = backend.get_dtype_kind(scores) == "f" and backend.get_epsilon(scores.dtype) >= 2.0**-23
            thresholds = call_without_float_warnings(
                self.values_by_score_type[score_type].astype, np.float32 if use_float32 else np.float64
            )
            self._cache[key] = backend.from_numpy(thresholds)
        return self._cache[key]


def read_thresholds(thresholds: ArrayLike, name: str, column_count: int) -> tuple[float, ...]:
    """Validate and return one threshold, or one per column."""
    is_scalar = isinstance(thresholds, int | float | str) or getattr(thresholds, "shape", None) == ()
    values = [float(value) for value in ([thresholds] if is_scalar else read_list(thresholds, name))]
    if len(values) not in (1, column_count):
        raise ValueError(f"{name} has {len(values)} values. Pass one, or one for each of {column_count} labels.")
    min_value, max_value = (0, 1) if name == "threshold" else (-np.inf, np.inf)
    for value in values:
        if not (min_value <= value <= max_value or value == np.inf):  # Infinity predicts no positives.
            raise ValueError(
                f"{name} is {value}. threshold is a probability in [0, 1], and logit_threshold "
                "is the equivalent threshold for logits."
            )
    return tuple(values)


def read_bins(bins: ArrayLike) -> Bins:
    if not isinstance(bins, str) and hasattr(bins, "__len__") and getattr(bins, "shape", None) != ():
        return _read_bin_edges(bins)
    if bins != "auto" and (isinstance(bins, str) or not 1 <= operator.index(bins) <= MAX_BIN_COUNT):
        raise ValueError(f"bins must be from 1 to {MAX_BIN_COUNT:,}, 'auto', or a sequence of edges; got {bins!r}.")
    return "auto" if bins == "auto" else operator.index(bins)


def _read_bin_edges(bins: ArrayLike) -> tuple[float, ...]:
    """Validate the edges, and return the finite ones. The first and the last bin are always unbounded."""
    if len(bins) > MAX_BIN_COUNT:
        raise ValueError(f"bins has {len(bins):,} edges, but the limit is {MAX_BIN_COUNT:,}.")
    values = read_list(bins, "bins")
    for index, value in enumerate(values):
        if not isinstance(value, int | float) or math.isnan(value):
            raise ValueError(f"bins[{index}] is {value!r}, but each edge must be a number.")
        if index and value <= values[index - 1]:
            raise ValueError(
                f"bins must be strictly increasing, but bins[{index}] is {value} after {values[index - 1]}."
            )
    if not (edges := tuple(value + 0.0 for value in values if math.isfinite(value))):
        raise ValueError(f"bins must contain at least one finite edge; got {values}.")
    return edges


def format_bins(bins: Bins) -> str:
    return f"bins with {len(bins):,} edges" if isinstance(bins, tuple) else f"bins={bins!r}"


def get_bin_count(bins: Bins) -> int:
    return len(bins) + 1 if isinstance(bins, tuple) else AUTO_BINS if bins == "auto" else bins


@functools.lru_cache(4)
def compute_bin_edges(bins: Bins) -> ValuesByScoreType:
    """Return the lower edge of each bin. Explicit edges are not converted: they apply to either score type as given."""
    if isinstance(bins, tuple):
        return {"proba": np.array((0.0, *bins)), "logits": np.array((-np.inf, *bins))}
    if bins != "auto":
        return from_proba(np.arange(bins) / bins)
    edges = from_logits((np.arange(AUTO_BINS) - AUTO_BINS // 2) / AUTO_BINS_PER_LOGIT)
    # Calibration needs edges at the probabilities k / AUTO_CALIBRATION_BINS. Each replaces the nearest uniform edge,
    # which is less than half a bin away, so kernels can still compute the bin index arithmetically.
    calibration_edges = from_proba(np.arange(AUTO_CALIBRATION_BINS) / AUTO_CALIBRATION_BINS)
    nearest_indices = np.rint(calibration_edges["logits"] * AUTO_BINS_PER_LOGIT + AUTO_BINS // 2).clip(0).astype(int)
    for score_type, values in edges.items():
        values[nearest_indices] = calibration_edges[score_type]
    return edges


@functools.lru_cache(4)
def compute_calibration_edges(bin_count: int, score_type: str, epsilon: float) -> Array:
    """Return scikit-learn's bin edges, rounded down to the score precision so that the same scores exceed each."""
    edges = from_proba(np.linspace(0, 1, bin_count + 1)[:-1])[score_type]
    rounded_edges = edges.astype(np.float32 if epsilon >= 2.0**-23 else np.float64)
    return np.where(rounded_edges > edges, np.nextafter(rounded_edges, -np.inf), rounded_edges)
