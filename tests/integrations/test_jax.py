"""Counts as pytrees, and JAX arrays on several devices."""

import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import assert_results_close, open_backend
from emulation.fake_backend import patch_backend_lookup
from processes import run_python_script
from samples import FIXED_SIZE_SAMPLES, SAMPLES, make_batch

import xpmetrics as xpm
import xpmetrics.integrations.jax
from xpmetrics.backends.jax import JaxDevice

pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
FIXED_SIZE = pytest.mark.parametrize("name", FIXED_SIZE_SAMPLES)


@pytest.mark.slow
@FIXED_SIZE
@pytest.mark.parametrize("enable_x64", [False, True])
def test_jit_and_scan(name, enable_x64):
    (make_counts, _, metric, value), traces = SAMPLES[name], []
    batch_weight = make_counts().update(**make_batch(name)).total_weight

    @jax.jit
    def run_step(counts, keywords):
        traces.append(None)
        return counts.update(**keywords), counts.compute(metric)

    with jax.enable_x64(enable_x64):
        keywords = make_batch(name, jnp.asarray)
        scanned, _ = jax.lax.scan(run_step, make_counts(), jax.tree.map(lambda array: jnp.stack([array] * 4), keywords))
        counts, _ = run_step(scanned, keywords)
        traces.clear()
        for _ in range(2):
            counts, result = run_step(counts, keywords)
        assert not traces
        assert_results_close((result, counts.compute(metric)), (value, value), 1e-6)
        assert_results_close(
            (scanned.total_weight, counts.update(**keywords).total_weight), (4 * batch_weight, 8 * batch_weight)
        )
        assert_results_close(run_step(counts, keywords)[0].total_weight, 9 * batch_weight)


def test_a_jitted_step_preserves_metadata():
    run_step = jax.jit(lambda counts, y, z: counts.update(y, logits=z) + counts.empty())
    counts = jax.jit(lambda counts: counts)(
        run_step(xpm.ScoreCounts(2, bins=2), jnp.array([[0, 1, 1]]), jnp.array([[-1.0, 1, 2]]))
    )
    assert (counts.state.score_type, counts.state.has_multidimensional_labels) == ("logits", True)
    assert not jax.jit(lambda counts: counts.reset())(counts).state.has_multidimensional_labels


def test_invalid_rows_raise_at_the_next_eager_computation():
    run_step = jax.jit(lambda counts, y: (counts.update(y, y), counts.accuracy()))
    counts, accuracy = run_step(xpm.ConfusionMatrix(3), jnp.array([0, 7, 1]))
    assert_results_close(accuracy, math.nan)
    with pytest.raises(ValueError, match="y_true contains 7"):
        counts.accuracy()
    assert_results_close(counts.discard_invalid().support(), [1, 1, 0])


def test_32_bit_overflow_raises():
    counts = xpm.ConfusionMatrix(2).update([0], [0])
    for _ in range(30):
        counts = counts + counts
    assert_results_close(
        jax.jit(lambda counts: counts.update(jnp.zeros(1, int), jnp.zeros(1, int)))(counts).to_array()[0, 0], 2**30 + 1
    )
    for make_overflow in (
        lambda: jax.jit(lambda counts: counts + counts)(counts),
        lambda: jax.tree.map(lambda leaf: 4 * leaf, counts),
        lambda: jax.jit(lambda counts: counts)(counts + counts),
    ):
        with pytest.raises(OverflowError, match="jax_enable_x64"):
            make_overflow().accuracy()


def test_invalid_usage_raises_and_preserves_the_counts():
    counts, labels = xpm.ConfusionMatrix(2).update([0], [0]), jnp.zeros(2, int)
    with pytest.raises(TypeError, match="Pass them in as an argument"):
        jax.jit(lambda y: counts.update(y, y).accuracy())(labels)
    assert counts.total_weight == 1
    with pytest.raises(TypeError, match="bins="):
        jax.tree.leaves(xpm.ScoreCounts(2))
    with pytest.raises(ValueError, match="leading axis"):
        jax.vmap(lambda y: xpm.ConfusionMatrix(2).update(y, y))(labels[:, None]).accuracy()


@pytest.mark.slow
@pytest.mark.parametrize("mesh", ['Mesh(np.array(jax.devices()), "rows")', 'jax.make_mesh((4,), ("rows",))'])
def test_several_devices(mesh):
    run_python_script(
        """
        import jax, jax.numpy as jnp, numpy as np, xpmetrics as xpm, xpmetrics.integrations.jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from xpmetrics.backends import jax as backend

        mesh, rng = MESH, np.random.default_rng(0)
        y_true, logits = rng.integers(0, 3, 40), rng.normal(size=(40, 3)).astype("f4")
        expected = xpm.ConfusionMatrix(3).update(y_true, logits=logits)

        def assert_counts_match(counts, update_count=1):
            assert np.array_equal(counts.to_array(), update_count * expected.to_array())
            assert np.isclose(counts.f1(average="macro", labels=[0, 2]), expected.f1(average="macro", labels=[0, 2]))

        y, z = jax.device_put((y_true, logits), NamedSharding(mesh, P("rows")))
        step = jax.jit(lambda counts, y, z: counts.update(y, logits=z))
        assert_counts_match(step(step(xpm.ConfusionMatrix(3), y, z), y, z), update_count=2)
        sum_shards = lambda y, z: jax.lax.psum(xpm.ConfusionMatrix(3).update(y, logits=z), "rows")
        assert_counts_match(jax.jit(jax.shard_map(sum_shards, mesh=mesh, in_specs=P("rows"), out_specs=P()))(y, z))
        with jax.set_mesh(mesh):
            assert_counts_match(step(xpm.ConfusionMatrix(3), y, z))

        def scan_shard(y, z):
            update = lambda counts, batch: (counts.update(batch[0], logits=batch[1]), None)
            counts, _ = jax.lax.scan(update, xpm.ConfusionMatrix(3), (y.reshape(2, 5), z.reshape(2, 5, 3)))
            return jax.lax.psum(counts, "rows")

        assert_counts_match(jax.jit(jax.shard_map(scan_shard, mesh=mesh, in_specs=P("rows"), out_specs=P()))(y, z))

        # The remaining assertions treat the CPU devices as accelerators.
        backend.JaxHost = lambda device: backend.JaxDevice(device, supports_64_bit=False)
        backend._get_backend.cache_clear()
        counts = xpm.ConfusionMatrix(3)
        placements = [NamedSharding(mesh, P("rows")), NamedSharding(mesh, P()), *jax.devices()[2:]]
        for update_count, placement in enumerate(placements, 1):
            assert_counts_match(counts.update(y, logits=jax.device_put(logits, placement)), update_count)
        assert_counts_match(step(xpm.ConfusionMatrix(3), y, z).update(y, logits=z), update_count=2)
        assert np.isclose(xpm.f1_score(y, z.argmax(1), average="macro"), expected.f1(average="macro"))
        assert np.isclose(xpm.roc_auc_score(y == 0, z[:, 0]), xpm.roc_auc_score(y_true == 0, logits[:, 0]))
        """.replace("MESH", mesh),
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )


def test_eager_grad_counts_its_auxiliary_output():
    labels, counts = jnp.array([0, 1, 1]), xpm.ConfusionMatrix(3).update([2], [2])
    compute_loss = lambda logits: (logits.sum(), counts.update(labels, logits=logits))  # noqa: E731
    assert jax.grad(compute_loss, has_aux=True)(jnp.eye(3))[1].accuracy() == 3 / 4


def test_repr_without_concrete_values():
    def count_labels(labels):
        counts = xpm.ConfusionMatrix(2).update(labels, labels)
        assert "no concrete values" in repr(counts)
        return counts

    labels = jnp.array([[0, 1], [1, 1]])
    for counts in (jax.vmap(count_labels)(labels), jax.eval_shape(count_labels, labels[0])):
        assert "no concrete values" in repr(counts)
        assert counts._repr_html_() is None


@pytest.mark.slow
def test_float32_totals_keep_growing_past_two_to_the_24():
    def update_counts(counts, weight):
        return counts.update(jnp.zeros(1, int), logits=jnp.zeros((1, 2)), sample_weight=weight), None

    counts = xpm.TopKCounts(2).update([0], logits=[[0.0, 0.0]], sample_weight=[2.0**25])
    for _ in range(2):
        counts, _ = jax.lax.scan(update_counts, counts, jnp.full((1000, 1), 0.5))
        assert float(counts.log_loss()) == pytest.approx(math.log(2), rel=3e-7)
    assert float(counts.total_weight) == 2**25 + 1000


@pytest.mark.slow
def test_memory_of_a_weighted_step_is_linear():
    def measure_bytes_per_row(row_count):
        step = jax.jit(lambda counts, labels, weight: counts.update(labels, labels, sample_weight=weight))
        compiled = step.lower(xpm.ConfusionMatrix(10), jnp.zeros(row_count, int), jnp.ones(row_count)).compile()
        return compiled.memory_analysis().temp_size_in_bytes / row_count

    assert measure_bytes_per_row(1_000_000) < 1.1 * measure_bytes_per_row(100_000) < 100


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_repeated_host_updates_follow_the_layout_of_each_array(dtype):
    logits, y_true = np.array([[0, 1, 0], [0, 0, 2], [0, 0, 4]], "float32"), jnp.array([1, 2, 2])
    counts, column_major = xpm.ConfusionMatrix(3), jax.dlpack.from_dlpack(np.asfortranarray(logits))
    with xpm.use_tier("numba"):
        for scores in [jnp.asarray(logits, dtype)] * 3 + [column_major] * 3:
            counts.update(y_true, logits=scores)
    assert (counts.total_weight, counts.accuracy()) == (18, 1)


@pytest.mark.parametrize("enable_x64", [False, True])
def test_host_results_equal_those_of_device_put(enable_x64):
    """The backend creates them with a private function of jaxlib."""

    def describe_array(array):
        return type(array), jax.typeof(array), array.sharding, array.committed, array.tolist()

    with jax.enable_x64(enable_x64):
        y_true, y_pred = jnp.asarray([0, 1, 1]), jnp.asarray([0, 0, 1])
        results = xpm.confusion_matrix(y_true, y_pred), xpm.recall_score(y_true, y_pred)
        for actual, expected in zip(results, (np.array([[1, 0], [1, 1]]), np.array(0.5)), strict=True):
            assert describe_array(actual) == describe_array(jax.device_put(expected, y_true.device))


@pytest.mark.slow
@FIXED_SIZE
@pytest.mark.parametrize("enable_x64", [False, True])
def test_eager_updates_on_a_device_are_compiled_for_each_signature(name, enable_x64):
    make_counts, _, metric, value = SAMPLES[name]
    with jax.enable_x64(enable_x64):
        keywords = make_batch(name, jnp.asarray)
        with patch_backend_lookup(type(keywords["y_true"]), JaxDevice("mock device", enable_x64)):
            counts = make_counts().update(**keywords).update(**keywords)
            with mock.patch.object(type(counts.spec), "apply_batch", side_effect=AssertionError):
                counts.update(**keywords)
                other_counts = make_counts().update(**keywords)
            assert_results_close(counts.compute(metric), value, 1e-6)
            assert_results_close(counts.total_weight, 3 * float(other_counts.total_weight))
            with pytest.raises(ValueError, match="y_true"):
                counts.update(**keywords | {"y_true": keywords["y_true"] - 7}).compute(metric)


@pytest.mark.slow
def test_updates_on_a_device_run_eagerly_if_jit_is_disabled():
    with open_backend("jax-deferred") as to_device, jax.disable_jit():
        assert xpm.ClassCounts(2).update(to_device([0, 1]), to_device([0, 0])).accuracy() == 0.5


def test_resize_at_whole_source_coordinates_with_all_optimizations():
    script = """
        import jax, numpy as np, torch, xpmetrics as xpm, xpmetrics.integrations.jax
        jax.config.update("jax_enable_x64", True)
        logits = np.random.default_rng(0).normal(size=(2, 1, 3, 4))
        y_true = torch.nn.functional.interpolate(torch.tensor(logits), (9, 12), mode="bilinear").numpy()[:, 0] >= 0
        step = jax.jit(lambda counts, y_true, logits: counts.update(y_true, logits=logits))
        assert step(xpm.ConfusionMatrix(2, class_axis=1, resize="bilinear"), 1 * y_true, logits).accuracy() == 1
    """
    run_python_script(script, JAX_DISABLE_MOST_OPTIMIZATIONS="0")
