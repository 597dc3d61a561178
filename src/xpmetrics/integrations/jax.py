"""Importing this module registers fixed-size counts as pytrees, for `jax.jit`, `lax.scan` and `shard_map`.

Example:
    >>> import jax
    >>> import xpmetrics.integrations.jax
    >>> step = jax.jit(lambda counts, labels, logits: counts.update(labels, logits=logits))
    >>> counts = step(xpm.ConfusionMatrix(3), jax.numpy.array([0, 1, 1]), jax.numpy.eye(3))
    >>> counts.scalars("accuracy")
    {'accuracy': 0.666...}
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xpmetrics.errors import import_optional_module

import_optional_module("jax", "jax")

import jax
import jax.numpy as jnp
import numpy as np

import xpmetrics
from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, Backend, find_backend
from xpmetrics.backends.base import narrow_integers
from xpmetrics.core import Arrays, Spec, State
from xpmetrics.core.field_merging import MAX_INT32_TOTAL, make_overflow_log
from xpmetrics.core.serialization import FORMAT_VERSION
from xpmetrics.counts.base import Counts
from xpmetrics.inputs.error_messages import TRUNCATED_WEIGHTS
from xpmetrics.integrations.count_arrays import RESIDUAL_SUFFIX, get_format_key, has_weights, read_state
from xpmetrics.kernels import ERROR_LOG_SHAPE, InputErrorCode

__all__ = ["restore_counts"]

COUNTS_CLASSES = [
    member
    for member in vars(xpmetrics).values()
    if isinstance(member, type) and issubclass(member, Counts) and member is not Counts
]


class _AuxData(NamedTuple):
    """The auxiliary data of the pytree, which is constant across steps. JAX compiles once per distinct value."""

    counts_class: type[Counts]
    spec: Spec
    by_group: bool
    empty_state_fields: tuple[tuple[str, Any], ...]  # The metadata that belongs to the classes.


class _StateFactory:
    """Builds a `State` from pytree leaves when the counts are first used.

    Deferring this avoids a host synchronization between steps. JAX also unflattens trees with placeholder leaves.
    """

    def __init__(self, aux_data: _AuxData, leaves: Arrays) -> None:
        self.aux_data, self.leaves = aux_data, leaves

    def __call__(self) -> State:
        spec, leaves = self.aux_data.spec, self.leaves
        for name, field in spec.fields.items():
            if not isinstance(leaves[name], jax.Array | np.ndarray | np.generic):
                raise TypeError(f"These counts contain a {type(leaves[name]).__name__} in place of an array.")
            if leaves[name].shape != field.shape:
                raise ValueError(
                    "These counts have a leading axis from vmap or pmap. Sum over it with jax.tree.map first."
                )
        leaf_backends = [find_backend(leaf) or HOST for leaf in leaves.values()]
        backend = next((candidate for candidate in leaf_backends if candidate.is_traced), leaf_backends[0])
        convert_leaf = np.asarray if backend.is_host else backend.get_array_view
        leaves = {name: convert_leaf(leaf) for name, leaf in leaves.items()}
        arrays = {name: leaves[name] for name in spec.fields}
        residuals = {name: leaves[name + RESIDUAL_SUFFIX] for name in arrays if name + RESIDUAL_SUFFIX in leaves}
        state = spec.state_type(**dict(self.aux_data.empty_state_fields)).replace(backend=backend)
        if backend.is_host:  # Host counts are 64-bit arrays that are updated in place.
            arrays = {name: np.array(array, f"{array.dtype.kind}8") for name, array in arrays.items()}
            for name, residual in residuals.items():
                arrays[name] += residual.astype(arrays[name].dtype)
            residuals = {}
        error_log = _build_error_log(spec, backend, leaves)
        state = state.replace(arrays=arrays, residuals=residuals or None, error_log=error_log)
        if backend.is_traced:
            return state.replace(traced_metadata=leaves["flags"])
        return state.with_flags((np.asarray(leaves["flags"]) > 0).tolist())


def _build_error_log(spec: Spec, backend: Backend, leaves: Arrays) -> Array:
    """Return the error log in `leaves`, with the errors that operations on the leaves of an integer table caused."""
    xp, error_log = backend.xp, backend.xp.astype(leaves["error_log"], backend.float_dtype)
    if has_weights(spec, leaves):
        return error_log
    if leaves["table"].dtype == np.int32:  # A sum of pytrees (`psum`) can overflow int32, but not the float "total".
        error_log = error_log + make_overflow_log(backend, xp.asarray(leaves["total"] >= MAX_INT32_TOTAL))
    is_truncated = (leaves["is_weighted"] > 0) & (np.arange(len(InputErrorCode)) == InputErrorCode.Y_TRUE)
    return xp.where(is_truncated, np.array([[1.0], [TRUNCATED_WEIGHTS]]), error_log)


def restore_counts[CountsType: Counts](counts: CountsType, saved: Mapping[str, Any]) -> CountsType:
    """Load counts from a checkpoint that was restored without a target, in this or any earlier format.

    Args:
        counts: Counts with the settings of the saved ones. They are not modified.
        saved: The checkpoint's entry for counts that were saved as a pytree, or for the state of a Flax `CountsMetric`.

    Returns:
        New counts on the host.

    Example:
        >>> import tempfile
        >>> import orbax.checkpoint as ocp
        >>> with tempfile.TemporaryDirectory() as directory, ocp.StandardCheckpointer() as checkpointer:
        ...     checkpointer.save(f"{directory}/1", {"counts": xpm.ClassCounts(2).update([0, 1], [0, 0])})
        ...     checkpointer.wait_until_finished()
        ...     checkpoint = checkpointer.restore(f"{directory}/1")
        >>> restore_counts(xpm.ClassCounts(2), checkpoint["counts"]).accuracy()
        0.5
    """
    spec = counts.spec
    version_by_key = {get_format_key(spec, version): version for version in range(1, FORMAT_VERSION + 1)}
    keys = list(saved) if isinstance(saved, Mapping) else []
    if len(keys) != 1 or keys[0] not in version_by_key:
        raise ValueError(
            f"saved has the keys {keys}, but these counts are saved as {get_format_key(spec, FORMAT_VERSION)!r}. "
            "Pass counts with the saved settings, or upgrade xpmetrics if the saved format is later."
        )
    version, group_count = version_by_key[keys[0]], spec.groups.count if spec.groups else 0
    # Orbax stores an `nnx.Variable` as {"value": array}.
    arrays = {name: np.asarray(jax.tree.leaves(entry)[0]) for name, entry in saved[keys[0]].items()}
    fields = spec.get_saved_fields(version, group_count)
    for name, field in fields.items():
        if name not in arrays or arrays[name].shape != field.shape:
            raise ValueError(f"saved has no array {name!r} of shape {field.shape}.")
    if "total" in arrays:
        arrays["error_log"] = _build_error_log(spec, HOST, arrays)
    return counts.from_state(
        spec, spec.validate_loaded_state(read_state(spec, fields, arrays, HOST), version, group_count)
    )


def _flatten_counts(counts: Counts) -> tuple[Sequence[Arrays], _AuxData]:
    """Return the arrays that `count_arrays` describes, and the float "total" of the table, as the only child."""
    state_factory = counts.unused_state_source
    if isinstance(state_factory, _StateFactory):
        return [state_factory.leaves], state_factory.aux_data
    spec, state = counts.spec, counts.state
    if spec.has_variable_size:
        raise TypeError("Variable-size counts are not pytrees. Pass bins= to ScoreCounts, and a fixed groups=.")
    if state.arrays:
        tables = {name: _to_jax_array(state, array) for name, array in state.arrays.items()}
    else:  # An empty table is weakly typed, so that `lax.scan` can promote it to a float if the batches have weights.
        tables = {name: jnp.full(f.shape, 0.0 if f.value_type == "floats" else 0) for name, f in spec.fields.items()}
    flags, total = jnp.array(state.get_flags(), jnp.float32), jnp.sum(tables["table"], dtype=jnp.float32)
    leaves = tables | {
        **{name + RESIDUAL_SUFFIX: residual for name, residual in _get_residuals(state, tables).items()},
        "error_log": jnp.zeros(ERROR_LOG_SHAPE) if state.error_log is None else _to_jax_array(state, state.error_log),
        "flags": flags if state.traced_metadata is None else jnp.sign(flags + state.traced_metadata),
        "is_weighted": jnp.full_like(total, has_weights(spec, tables)),  # It varies over the same mesh axes.
        "total": total,
    }
    if not state.arrays and (manual_axes := jax.sharding.get_abstract_mesh().manual_axes):
        # Inside `shard_map`, the carry of `lax.scan` must vary over the mesh axes before its first update too.
        leaves = jax.tree.map(lambda leaf: _mark_as_varying(leaf, manual_axes), leaves)
    empty_state_fields = tuple(vars(state.to_empty().replace(backend=HOST)).items())
    return [leaves], _AuxData(type(counts), spec, counts.is_by_group, empty_state_fields)


def _flatten_counts_with_keys(counts: Counts) -> tuple[Sequence[tuple[Any, Arrays]], _AuxData]:
    (leaves,), aux_data = _flatten_counts(counts)
    return [(jax.tree_util.DictKey(get_format_key(counts.spec, FORMAT_VERSION)), leaves)], aux_data


def _mark_as_varying(leaf: Array, axes: tuple[str, ...]) -> Array:
    return jax.lax.pcast(leaf, tuple(set(axes) - jax.typeof(leaf).manual_axis_type.varying), to="varying")


def _get_residuals(state: State, tables: Arrays) -> Arrays:
    """Return the rounding error of each of `tables`, unless JAX has 64-bit floats."""
    if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
        return {}
    # An integer table has a residual too, because a weighted batch makes it float without changing the pytree.
    residuals = {name: jnp.zeros_like(table, jnp.float32) for name, table in tables.items()}
    for name, array in (state.arrays or {}).items():
        if array.dtype == np.float64 and state.backend.is_host:
            finite_values = np.where(np.isfinite(array), array, 0)
            residuals[name] = jnp.asarray(finite_values - finite_values.astype(np.float32))
    return residuals | {name: _to_jax_array(state, array) for name, array in (state.residuals or {}).items()}


def _to_jax_array(state: State, array: Array) -> Array:
    if isinstance(array, jax.Array):
        return array
    host_array = state.backend.to_numpy(array)
    if host_array.dtype == np.int64 and jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        narrow_integers(np.asarray(host_array.sum()))  # Raises OverflowError where JAX would overflow silently.
    return jnp.asarray(host_array)


def _unflatten_counts(aux_data: _AuxData, children: Sequence[Arrays]) -> Counts:
    return aux_data.counts_class.from_state(aux_data.spec, _StateFactory(aux_data, children[0]), aux_data.by_group)


for _counts_class in COUNTS_CLASSES:
    jax.tree_util.register_pytree_with_keys(
        _counts_class, _flatten_counts_with_keys, _unflatten_counts, _flatten_counts
    )
