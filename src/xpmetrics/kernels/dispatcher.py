"""Select the kernel tier that handles a call.

Each tier is a package with a dict `KERNELS` that maps the names of the functions in `operations` to kernels. The
portable tier implements every operation, and `kernels.numpy` replaces some of its kernels on the host. A compiled tier
may omit an operation, or return NotImplemented for some calls.
"""

import functools
import importlib
import importlib.util
import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Literal, NamedTuple

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import HOST, Backend, find_backend
from xpmetrics.errors import check_choice, emit_warning, import_optional_module
from xpmetrics.locks import defer_interrupts

type Tier = Literal["scatter", "numba", "triton"]

_TIER_PACKAGES = {
    "scatter": "xpmetrics.kernels.portable",
    "numba": "xpmetrics.kernels.numba",
    "triton": "xpmetrics.kernels.triton",
}
# These operations run on the host without loading Numba, which has no kernel for them.
_OPERATIONS_WITHOUT_NUMBA = frozenset(
    {
        "compute_cumulative_counts",
        "compute_ovr_auc",
        "copy_score_rows",
        "sum_positive_ranks",
        "sum_ranking_metric",
        "sum_row_loss",
    }
)


class _SwitchCost(NamedTuple):
    """The cost of switching a variant to a compiled tier.

    A variant switches when its cumulative time in the portable tier reaches that cost, so a short script never does.
    """

    startup_seconds: float  # The time to import the tier and load its first kernel.
    kernel_load_seconds: float  # The time to load each further kernel.
    seconds_per_element: float  # A lower bound for the portable tier, to estimate the time of a large call.
    large_element_count: float  # A call of this size switches immediately, to avoid the portable tier's temporaries.


_SWITCH_COSTS: dict[Tier, _SwitchCost] = {
    "numba": _SwitchCost(0.5, 0.05, 2e-9, math.inf),
    "triton": _SwitchCost(1.5, 0.5, 1e-10, 1 << 24),
}

# The cumulative portable time of each (tier, operation, variant), or infinity once it has switched to that tier.
_elapsed_seconds: dict[Hashable, float] = {}
_started_tiers: set[Tier] = set()
_disabled_tiers: set[Tier] = set()
_forced_tiers: dict[object, Tier] = {}  # One entry per active `use_tier` block, in order of entry.


def dispatch_kernel(operation: str, backend: Backend, variant: Hashable, element_count: int, *arguments: Any) -> Any:
    """Call the best kernel of `operation` for `element_count` elements. Calls of one `variant` share compiled code."""
    forced_tier = get_forced_tier()
    tier = _select_tier(backend, forced_tier)
    if tier == "scatter" or (tier == "numba" and operation in _OPERATIONS_WITHOUT_NUMBA):
        return _load_portable_kernels(backend.is_host)[operation](*arguments)
    variant_key = tier, operation, variant
    if forced_tier != tier and (elapsed_seconds := _elapsed_seconds.get(variant_key, 0.0)) < math.inf:
        estimated_seconds = element_count * _SWITCH_COSTS[tier].seconds_per_element
        if not _should_switch_tier(tier, backend, elapsed_seconds + estimated_seconds, element_count):
            kernel, start_time = _load_portable_kernels(backend.is_host)[operation], time.perf_counter()
            result = kernel(*arguments)
            # A GPU is still running when `kernel` returns, so the estimate may exceed the measured time.
            _elapsed_seconds[variant_key] = elapsed_seconds + max(time.perf_counter() - start_time, estimated_seconds)
            return result
        _elapsed_seconds[variant_key] = math.inf
        _started_tiers.add(tier)
    result = _run_compiled_kernel(tier, operation, arguments)
    return _load_portable_kernels(backend.is_host)[operation](*arguments) if result is NotImplemented else result


def _should_switch_tier(tier: Tier, backend: Backend, total_seconds: float, element_count: int) -> bool:
    """Return whether to load the kernel of `tier` for a variant whose portable time would reach `total_seconds`."""
    if backend.compiles_array_operations:
        return True
    cost = _SWITCH_COSTS[tier]
    switch_seconds = cost.kernel_load_seconds if tier in _started_tiers else cost.startup_seconds
    if total_seconds < switch_seconds and element_count < cost.large_element_count:
        return False
    # Loading a kernel could invalidate a CUDA graph capture. The portable kernel updates the same tables in place.
    return not backend.is_capturing_graph()


def _run_compiled_kernel(tier: Tier, operation: str, arguments: tuple[Any, ...]) -> Any:
    package = _load_tier(tier)
    if package is not None and operation in package.KERNELS:
        try:
            return package.KERNELS[operation](*arguments)
        except package.CompileError as error:
            _disable_tier(tier, error)
    return NotImplemented


def find_fast_path(function_name: str, variant: Hashable, elapsed_seconds: float, options: dict[str, Any]) -> Any:
    """Record `elapsed_seconds` on the general path. Return the Numba fast path if its load time is amortized."""
    forced_tier, variant_key = get_forced_tier(), ("numba", function_name, variant)
    total_seconds = _elapsed_seconds[variant_key] = _elapsed_seconds.get(variant_key, 0.0) + elapsed_seconds
    package = (
        _load_tier("numba")
        if forced_tier == "numba" or (forced_tier is None and _should_switch_tier("numba", HOST, total_seconds, 0))
        else None
    )
    if package is None:
        return None
    fast_paths = package.FAST_PATHS if options.get("sample_weight") is None else package.WEIGHTED_FAST_PATHS
    return fast_paths[function_name](**options) if function_name in fast_paths else None


def is_step_kernel_due(backend: Backend, elapsed_seconds: float) -> bool:
    """Record `elapsed_seconds` in the unfused end of a training step. Return whether to load the fused kernel."""
    forced_tier, variant_key = get_forced_tier(), ("triton", "create_step_launch")
    total_seconds = _elapsed_seconds[variant_key] = _elapsed_seconds.get(variant_key, 0.0) + elapsed_seconds
    return _select_tier(backend, forced_tier) == "triton" and (
        forced_tier == "triton" or _should_switch_tier("triton", backend, total_seconds, 0)
    )


def create_step_launch(*arguments: Any) -> Any:
    """Return the Triton tier's `StepLaunch(*arguments)`, or None if that tier is unavailable."""
    if (package := _load_tier("triton")) is not None:
        try:
            return package.StepLaunch(*arguments)
        except package.CompileError as error:
            _disable_tier("triton", error)
    return None


def get_forced_tier() -> Tier | None:
    """Return the tier of the most recently entered active `use_tier` block, or None."""
    return [None, *_forced_tiers.values()][-1] if _forced_tiers else None


def _select_tier(backend: Backend, forced_tier: Tier | None) -> Tier:
    if backend.is_host:
        return "numba" if forced_tier in (None, "numba") else "scatter"
    return "triton" if backend.is_cuda and forced_tier != "scatter" else "scatter"


@functools.cache
def _load_portable_kernels(is_host: bool) -> dict[str, Any]:
    with defer_interrupts():
        kernels: dict[str, Any] = importlib.import_module(_TIER_PACKAGES["scatter"]).KERNELS
        return kernels | importlib.import_module("xpmetrics.kernels.numpy").KERNELS if is_host else kernels


@functools.cache
def _load_tier(tier: Tier) -> ModuleType | None:
    if tier in _disabled_tiers or importlib.util.find_spec(tier) is None:
        return None
    try:
        with defer_interrupts():
            return importlib.import_module(_TIER_PACKAGES[tier])
    except Exception as error:  # A broken installation can raise anything; the portable tier still works.
        _disable_tier(tier, error)
        return None


def _disable_tier(tier: Tier, error: Exception) -> None:
    """Disable a `tier` that failed to load or compile, with a warning. Raise `error` instead if `tier` is forced."""
    if get_forced_tier() == tier:
        raise error
    _disabled_tiers.add(tier)
    _load_tier.cache_clear()
    emit_warning(f"{tier} is installed but failed, so slower kernels are used: {error!r}", RuntimeWarning)


def kernel_tier(array: ArrayLike) -> Tier:
    """Return the kernel tier that counts predictions with the library and device of `array`.

    For small inputs, "scatter" runs instead until its cumulative time amortizes loading the compiled kernel.

    Args:
        array: An array with the library and device to query.

    Returns:
        "scatter", "numba" or "triton".

    Example:
        >>> xpm.kernel_tier(np.zeros(3))
        'numba'
    """
    tier = _select_tier(find_backend(array) or HOST, get_forced_tier())
    return tier if tier == "scatter" or _load_tier(tier) else "scatter"


@contextmanager
def use_tier(tier: Tier) -> Iterator[None]:
    """Force one kernel tier inside a `with` block, starting at the first call and in every thread.

    Arrays that `tier` does not support use "scatter", or "triton" on a GPU. If blocks overlap, the most recently
    entered one takes precedence. A `tier` that is not installed or fails to load raises an error.

    Args:
        tier: "scatter", "numba" or "triton".

    Returns:
        A context manager.

    Example:
        >>> with xpm.use_tier("scatter"):
        ...     xpm.kernel_tier(np.zeros(3))
        'scatter'
    """
    check_choice("tier", tier, tuple(_TIER_PACKAGES))
    with defer_interrupts():
        import_optional_module(_TIER_PACKAGES[tier], tier)
    token = object()
    try:
        _forced_tiers[token] = tier
        yield
    finally:
        _forced_tiers.pop(token, None)
