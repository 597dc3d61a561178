"""`RankingCounts` against trec_eval, and against a reference that enumerates the orders of tied items."""

import itertools
import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from backends import assert_results_close

import xpmetrics as xpm

METRIC_NAMES = ("precision", "recall", "hit_rate", "mrr", "map", "ndcg")


def list_names(cutoffs):
    return [f"{name}_at_{k}" for k in cutoffs for name in METRIC_NAMES]


def compute_list_metrics(gains, k):
    """Return the metrics of one ranked list of gains."""
    hit_ranks = [rank for rank, gain in enumerate(gains[:k], 1) if gain > 0]
    relevant_count = sum(gain > 0 for gain in gains)
    dcg, ideal_dcg = (
        sum(gain / math.log2(rank + 1) for rank, gain in enumerate(ordered[:k], 1))
        for ordered in (gains, sorted(gains, reverse=True))
    )
    return [
        len(hit_ranks) / k,
        len(hit_ranks) / relevant_count,
        bool(hit_ranks),
        1 / hit_ranks[0] if hit_ranks else 0,
        sum(count / rank for count, rank in enumerate(hit_ranks, 1)) / relevant_count,
        dcg / ideal_dcg,
    ]


def compute_reference(relevance, scores, cutoffs, mask=None, weights=None):
    """Average over every order of each query's tied items, and then over the queries that have a relevant item."""
    mask = np.ones(scores.shape, bool) if mask is None else mask
    weights = np.ones(len(scores)) if weights is None else weights
    values, query_weights = [], []
    for gains, row_scores, keep_mask, weight in zip(relevance, scores, mask, weights, strict=True):
        gains, row_scores = gains[keep_mask].astype(float), row_scores[keep_mask]
        if gains.any():
            items = sorted(zip((-row_scores).tolist(), gains.tolist(), strict=True))
            ties = [[gain for _, gain in tie] for _, tie in itertools.groupby(items, lambda item: item[0])]
            orders = [list(itertools.chain(*order)) for order in itertools.product(*map(itertools.permutations, ties))]
            values.append(np.mean([[compute_list_metrics(order, k) for k in cutoffs] for order in orders], axis=0))
            query_weights.append(weight)
    return np.average(values, axis=0, weights=query_weights).ravel()


def assert_metrics_equal(counts, cutoffs, expected):
    np.testing.assert_allclose(list(counts.scalars(list_names(cutoffs)).values()), expected, rtol=1e-9, atol=1e-12)


def make_queries(query_count, item_count, density=0.3, seed=0):
    rng = np.random.default_rng(seed)
    relevance = rng.integers(1, 4, (query_count, item_count)) * (rng.random((query_count, item_count)) < density)
    return relevance, rng.normal(size=relevance.shape) + relevance


@pytest.mark.parametrize("max_k", [2, 8])
def test_ties_get_the_mean_over_their_orders(array_backend, max_k):
    rng, cutoffs = np.random.default_rng(max_k), range(1, max_k + 1)
    relevance = rng.choice([0, 0, 0, 0.5, 1, 3], (30, 6))
    scores = rng.choice([-np.inf, -1, -0.0, 0, 2, np.inf], (30, 6))
    mask, weights = rng.random((30, 6)) < 0.8, rng.random(30)
    mask[0], scores[1] = False, 1
    expected = compute_reference(relevance, scores, cutoffs, mask, weights)
    relevance[~mask], scores[~mask], weights[0] = -1, np.nan, np.nan
    counts = xpm.RankingCounts(max_k).update(
        array_backend(relevance),
        scores=array_backend(scores),
        mask=array_backend(mask),
        sample_weight=array_backend(weights),
    )
    assert_metrics_equal(counts, cutoffs, expected)
    assert float(counts.total_weight) == pytest.approx(weights[1:].sum())
    assert array_backend.is_native_result(counts.ndcg())


@pytest.mark.parametrize(("query_count", "item_count", "density"), [(20, 70, 0.2), (3, 1300, 0.01), (2, 1300, 0.95)])
def test_values_equal_trec_eval(array_backend, query_count, item_count, density):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    relevance, scores = make_queries(query_count, item_count, density)
    measures = ("P_{}", "recall_{}", "success_{}", "recip_rank", "map_cut_{}", "ndcg_cut_{}")
    qrels = {str(i): {str(j): int(gain) for j, gain in enumerate(row)} for i, row in enumerate(relevance) if row.any()}
    expected = []
    for k in (1, 5, 10):
        # A run of k items is what `trec_eval -M k` evaluates, which gives the reciprocal rank a cutoff.
        run = {str(i): {str(j): float(row[j]) for j in np.argsort(-row)[:k]} for i, row in enumerate(scores)}
        names = [measure.format(k) for measure in measures]
        results = pytrec_eval.RelevanceEvaluator(qrels, set(names)).evaluate(run)
        expected += [np.mean([result[name] for result in results.values()]) for name in names]
    counts = xpm.RankingCounts().update(array_backend(relevance), scores=array_backend(scores))
    assert_metrics_equal(counts, (1, 5, 10), expected)


def test_tie_of_a_long_row_counts_items_past_max_k(array_backend):
    relevance, scores = np.zeros((1, 2000), bool), np.zeros((1, 2000), np.float32)
    relevance[0, [3, 700, 1999]], scores[0, 5] = True, 1
    counts = xpm.RankingCounts(3).update(array_backend(relevance), scores=array_backend(scores))
    assert_results_close(counts.precision(3), 2 * 3 / 1999 / 3)
    assert_results_close(counts.hit_rate(3), 1 - 1996 / 1999 * 1995 / 1998)


def test_every_form_of_relevance_gives_the_same_values(array_backend):
    rng = np.random.default_rng(1)
    indices, scores, mask = rng.integers(9, size=12), rng.normal(size=(12, 9)), rng.random((12, 9)) < 0.8
    dense = np.eye(9, dtype=bool)[indices]
    expected = compute_reference(dense, scores, [1, 4], mask)
    sparse_forms = scipy.sparse.coo_array(dense * 2.5), scipy.sparse.csr_array(dense)
    for relevance in (array_backend(indices), array_backend(dense), *sparse_forms):
        counts = xpm.RankingCounts(4).update(relevance, scores=array_backend(scores), mask=array_backend(mask))
        assert_metrics_equal(counts, [1, 4], expected)


def test_sparse_relevance_has_the_dtype_rules_of_dense_relevance(host_backend):
    relevance, scores = np.eye(2, 3), np.array([[0.9, 0.2, 0.1], [0.9, 0.2, 0.1]])
    counts = xpm.RankingCounts(2).update(scipy.sparse.csr_array(relevance.astype(np.longdouble)), scores=scores)
    assert_results_close(counts.mrr(2), (1 + 1 / 2) / 2)
    with pytest.raises(ValueError, match="y_true has dtype complex128"):
        counts.update(scipy.sparse.csr_array(relevance * 1j), scores=scores)


def test_groups_batches_and_saved_state_equal_one_call(array_backend):
    (relevance, scores), group = make_queries(12, 7), np.arange(12) % 3 * 20
    counts, other = xpm.RankingCounts(3, groups=41), xpm.RankingCounts(3, groups=41)
    for target, rows in zip((counts, counts, counts, other), np.split(np.arange(12), 4), strict=True):
        target.update(
            array_backend(relevance[rows]), scores=array_backend(scores[rows]), group=array_backend(group[rows])
        )
    total = counts.empty().load_state_dict(json.loads(json.dumps((counts + other).state_dict())))
    assert_metrics_equal(total, [3], compute_reference(relevance, scores, [3]))
    assert_metrics_equal(total.group(20), [3], compute_reference(relevance[1::3], scores[1::3], [3]))


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("scores", [[1, 0], [math.nan, 0]], "scores contains NaN"),
        ("y_true", [[1, 0], [-2, 1]], "y_true contains -2. Relevance must be"),
        ("y_true", [[1, 0], [math.inf, 1]], "y_true contains inf"),
        ("y_true", [0, 2], "y_true contains 2"),
        ("sample_weight", [1, -1.0], "sample_weight contains -1"),
        ("mask", [[1, 1], [1, 3]], "mask contains 3"),
        ("group", [0, 7], "group contains 7"),
    ],
)
def test_invalid_query_raises_and_loses_nothing(array_backend, argument, value, message):
    valid_batch = {"y_true": [[1.0, 0], [0, 1]], "scores": [[1.0, 0], [1, 0]], "group": [0, 4]}
    counts = xpm.RankingCounts(2, groups=5).update(**{name: array_backend(a) for name, a in valid_batch.items()})
    with pytest.raises(ValueError, match=message):
        counts.update(**{name: array_backend(a) for name, a in (valid_batch | {argument: value}).items()}).mrr()
    assert_results_close(counts.discard_invalid().mrr(), 2.5 / 3 if array_backend.is_asynchronous else 0.75)


@pytest.mark.parametrize("tier", ["scatter", "numba"])
def test_large_batch_is_counted_atomically(tier):
    relevance, scores = make_queries(600, 1000, 0.01)
    expected = compute_reference(relevance[:3], scores[:3], [10])
    relevance, scores = scipy.sparse.csr_matrix(np.tile(relevance[:3], (200, 1))), np.tile(scores[:3], (200, 1))
    with xpm.use_tier(tier):
        counts = xpm.RankingCounts().update(relevance, scores=scores)
        scores[-1, -1] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            counts.update(relevance, scores=scores)
    assert counts.total_weight == 600
    assert_metrics_equal(counts, [10], expected)


@pytest.mark.parametrize("tier", ["scatter", "numba"])
def test_memory_does_not_grow_with_queries_or_items(tier):
    scores = np.broadcast_to(np.arange(10**6, dtype=np.float32), (16, 10**6))
    with xpm.use_tier(tier):
        counts = xpm.RankingCounts(5).update([0, 0], scores=scores[:2, :9]).reset()  # This loads the kernel.
        tracemalloc.start()
        counts.update(np.full(16, 10**6 - 2), scores=scores)
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert counts.mrr() == 0.5
    assert retained_bytes < 1 << 20
    assert peak_bytes < 1 << 28


@pytest.mark.parametrize("tier", ["scatter", "numba"])
def test_half_precision_and_transposed_scores(tier):
    relevance, scores = make_queries(8, 6)
    scores, mask = torch.tensor(scores).bfloat16(), np.arange(48).reshape(8, 6) % 5 != 0
    with xpm.use_tier(tier):
        counts = xpm.RankingCounts(3).update(relevance, scores=scores.T.contiguous().T, mask=mask)
    assert_metrics_equal(counts, [3], compute_reference(relevance, scores.float().numpy(), [3], mask))


def test_queries_of_different_lengths_and_masked_queries():
    counts = xpm.RankingCounts(3).update([[0, 1], [0, 0, 1], []], scores=[[-1, -2], [3, 2, 1], []])
    assert (counts.mrr(), counts.total_weight) == (pytest.approx(5 / 12), 2)
    counts.update([-100, 0], scores=[[0.1, 0.2], [0.2, 0.1]], mask=[False, True]).update([], scores=[])
    assert (counts.mrr(), counts.total_weight) == (pytest.approx(11 / 18), 3)


def test_query_with_no_relevant_item_is_skipped_unless_zero_division_is_set():
    counts = xpm.RankingCounts(2).update([[0, 1], [0, 0]], scores=[[2, 1], [2, 1]])
    assert [counts.mrr(zero_division=value) for value in ("warn", math.nan, 0, 1)] == [0.5, 0.5, 0.25, 0.75]
    assert counts.compute(lambda c: c.mrr(), zero_division=0) == 0.25
    with pytest.raises(ValueError, match="a query has no relevant item"):
        counts.mrr(zero_division="raise")
    with pytest.warns(xpm.UndefinedMetricWarning, match="every query has no relevant item"):
        assert math.isnan(counts.empty().update([[0, 0]], scores=[[2, 1]]).mrr())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda counts: counts.compute("ndcg@11"), "k is 11, but these counts have max_k=10"),
        (lambda counts: counts.ndcg(0), "k must be a positive integer; got 0"),
        (lambda counts: counts.compute("ndcg"), "such as 'ndcg_at_10'"),
        (lambda counts: counts.update([[0, 1]], [[7, 3]]), "not the ids of ranked items"),
        (lambda counts: counts.update([0, 1], scores=[0.5, 0.2]), r"must have shape \(queries, items\)"),
        (lambda counts: counts.update([[0, 1, 0]], scores=[[0.5, 0.2]]), r"y_true has shape \(1, 3\)"),
        (lambda counts: counts.update([0, 1], scores=[[1.0], [1.0, 2.0]]), "scores must be one array"),
        (lambda counts: counts.update([[0], [1, 2]], scores=np.eye(2, 3)), "SciPy sparse matrix"),
        (lambda counts: counts.update([0]), "takes the scores once"),
        (lambda counts: counts.update([0], scores=[[2**60, 2**60 + 1]]), "exceed float precision"),
        (lambda counts: counts + xpm.RankingCounts(5), "max_k 10"),
        (lambda counts: xpm.RankingCounts(10**6), "max_k must be an integer from 1 to 10,000; got 1000000"),
        (lambda counts: xpm.RankingCounts(10**4, groups=10**5), "the limit is"),
        (lambda counts: xpm.bootstrap(counts, "mrr@1"), "groups='per_row'"),
    ],
)
def test_error_names_its_cause(call, message):
    counts = xpm.RankingCounts().update([0], scores=[[1.0, 0.0]])
    with pytest.raises(ValueError, match=message):
        call(counts)
    assert (counts.total_weight, counts.ndcg()) == (1, 1)


def test_interval_has_the_standard_error_of_the_mean_over_queries():
    relevance, scores = make_queries(300, 20)
    counts = xpm.RankingCounts(5, groups="per_row").update(relevance, scores=scores)
    values = counts.by_group().ndcg(zero_division=math.nan)
    values = values[~np.isnan(values)]
    rows = {"y_true": relevance, "scores": scores}
    for interval in (
        xpm.bootstrap(counts, "ndcg@5", rng=0),
        xpm.bootstrap(xpm.RankingCounts(5), "ndcg@5", rows=rows, rng=0),
    ):
        assert interval.estimate == pytest.approx(values.mean())
        assert interval.standard_error == pytest.approx(values.std() / len(values) ** 0.5, rel=0.1)


def test_interval_of_a_gap_between_groups_resamples_their_queries():
    (relevance, scores), group = make_queries(200, 20), np.repeat(["new", "returning"], 100)
    scores[:100] *= -1
    rows = {"y_true": relevance, "scores": scores, "group": group}
    counts = xpm.RankingCounts(5, groups="auto").update(**rows)
    interval = xpm.bootstrap(counts, lambda c: c.group_gap("ndcg@5"), rows=rows, n_resamples=200, rng=0)
    assert 0.5 < interval.low < counts.group_gap("ndcg@5") < interval.high < 1


def test_comparison_pairs_the_queries_of_two_models():
    relevance, scores = make_queries(100, 20)
    result = xpm.compare(relevance, scores, scores - relevance, "ndcg@5", counts=xpm.RankingCounts(5), rng=0)
    expected = compute_reference(relevance, scores, [5]) - compute_reference(relevance, scores - relevance, [5])
    assert result.estimate == pytest.approx(expected[-1])
    assert result.pvalue < 0.01 < result.low


def test_item_indices_with_numeric_column_names_are_ambiguous():
    scores = [[9, 1, 0], [0, 9, 1]]
    for columns in ([0, 1, 2], ["0", "1", "2"], ["a", "b", "c"]):
        assert xpm.RankingCounts(1).update([0, 1], scores=pd.DataFrame(scores, columns=columns)).hit_rate() == 1
    for columns in ([2, 0, 1], ["1", "2", "3"]):
        with pytest.raises(ValueError, match="column 0 of scores is named"):
            xpm.RankingCounts(1).update([2, 1], scores=pd.DataFrame(scores, columns=columns))


def test_batch_of_empty_queries_equals_padded_queries():
    relevance, scores = [[0, 1], [], []], [[0.5, 0.25], [], []]
    single_batch = xpm.RankingCounts(2, groups="per_row").update(relevance, scores=scores)
    two_batches = xpm.RankingCounts(2, groups="per_row").update(relevance[:1], scores=scores[:1])
    assert two_batches.update(relevance[1:], scores=scores[1:]).state_dict() == single_batch.state_dict()


@pytest.mark.parametrize("scores", [None, "logits"])
def test_compare_of_flat_rows_names_the_required_counts(scores):
    with pytest.raises(ValueError, match=r"counts=RankingCounts\(2\)"):
        xpm.compare([0, 1, 0, 1], [4, 3, 2, 1], [1, 2, 3, 4], "ndcg@2", cluster=[0, 0, 1, 1], scores=scores)


def test_item_indices_as_a_column_vector(array_backend):
    counts = xpm.RankingCounts(1)
    for _ in range(3):
        counts.update(array_backend([[0], [2], [2]]), scores=array_backend(np.eye(3)))
    assert_results_close(counts.mrr(), 2 / 3)
