import itertools
from unittest import mock

import accelerate
import lightning
import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from accelerate.data_loader import prepare_data_loader
from backends import FakeCudaBackend, assert_results_close, patch_backend_lookup
from lightning.fabric.plugins.environments import LightningEnvironment
from ranks import DATASET, LOGITS, METRIC_NAMES, Y_TRUE, compute_expected
from samples import SAMPLES, make_batch, make_updated_counts
from torch.utils.data import DataLoader, DistributedSampler, Subset

import xpmetrics as xpm
from xpmetrics.distributed import all_reduce, batch_masks


def check_padded_samplers(rank, world_size, _):
    for shuffle in (False, True):
        loader = DataLoader(DATASET, 10, sampler=DistributedSampler(DATASET, shuffle=shuffle))
        counts, scores = xpm.ConfusionMatrix(4), xpm.ScoreCounts(4)
        for (logits, y_true), mask in zip(loader, batch_masks(loader), strict=True):
            counts.update(y_true, logits=logits, mask=mask)
            scores.update(y_true, logits=logits, mask=mask)
        with mock.patch.object(torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce) as spy:
            total = all_reduce(counts)
            assert total.scalars(METRIC_NAMES) == pytest.approx(compute_expected())
        assert spy.call_count == 1
        assert total.to_array().dtype == torch.int64
        assert (total.total_weight, counts.total_weight) == (101, len(range(rank, 101, world_size)))
        assert_results_close(
            all_reduce(scores).roc_auc(), sk.roc_auc_score(Y_TRUE, LOGITS.double().softmax(1), multi_class="ovr")
        )


def check_rank_specific_clusters(rank, world_size, _):
    names, clusters = np.array(list("dcba"))[Y_TRUE], LOGITS.argmax(1) * 10**12 - 1
    local_rows = np.array_split(np.argsort(names), world_size)[rank]
    total = all_reduce(xpm.ContingencyCounts().update(names[local_rows], clusters[local_rows]))
    assert_results_close(total.to_array(), sk.cluster.contingency_matrix(names, clusters.numpy()))
    assert total.labels == list("abcd")
    with pytest.raises(ValueError, match="mix strings"):
        all_reduce(xpm.ContingencyCounts().update([rank or "a"], [0]))


def check_empty_rank(rank, world_size, _):
    for name, (make_counts, _, metric, value) in SAMPLES.items():
        counts = make_counts()
        if rank:
            counts.update(**make_batch(name, torch.tensor, slice(rank - 1, None, world_size - 1)))
        result = all_reduce(counts).compute(metric)
        assert isinstance(result, torch.Tensor)
        assert_results_close(result, value)
        assert all_reduce(make_counts()).total_weight == 0


def check_dynamic_groups(rank, world_size, _):
    # Rank 0 has no rows. The other ranks have both shared and rank-specific group keys.
    keys = [("odd" if row % 2 else "even", row // 30) for row in range(101)]
    rows = slice((rank - 1) * 101 // (world_size - 1), rank * 101 // (world_size - 1))
    for counts_class, metric in ((xpm.ConfusionMatrix, "f1_macro"), (xpm.ScoreCounts, "calibration_error")):
        counts = counts_class(4, groups="auto")
        expected = counts_class(4, groups="auto").update(Y_TRUE, logits=LOGITS, group=keys)
        total = all_reduce(counts.update(Y_TRUE[rows], logits=LOGITS[rows], group=keys[rows]) if rank else counts)
        assert total.groups == sorted(set(keys))
        assert_results_close(total.by_group().compute(metric), expected.by_group().compute(metric).numpy())
    rank_groups = all_reduce(xpm.ClassCounts(2, groups="auto").update([1], [rank % 2], group=[-rank]))
    assert_results_close(rank_groups.by_group().accuracy(), np.arange(world_size)[::-1] % 2)
    with pytest.raises(ValueError, match="different types"):
        all_reduce(xpm.ClassCounts(2, groups="auto").update([1], [1], group=[rank or "0"]))


def check_weights_on_one_rank(rank, world_size, _):
    weight, proba = np.where(np.arange(101) % world_size == 1, 2.5, 1), LOGITS[:, 0].sigmoid().numpy()
    keywords = {"y_true": (Y_TRUE == 0).numpy(), "proba": proba} | ({"sample_weight": weight} if rank == 1 else {})
    counts, scores = (
        all_reduce(k(2).update(**{n: v[rank::world_size] for n, v in keywords.items()}))
        for k in (xpm.ClassCounts, xpm.ScoreCounts)
    )
    assert_results_close(counts.f1(), sk.f1_score(Y_TRUE == 0, proba >= 0.5, sample_weight=weight))
    assert_results_close(scores.roc_auc(), sk.roc_auc_score(Y_TRUE == 0, proba, sample_weight=weight))
    assert type(counts.f1()) is type(scores.roc_auc()) is float


def check_input_errors_raise_on_all_ranks(rank, world_size, _):
    for counts_class in (xpm.ConfusionMatrix, xpm.ScoreCounts):
        with patch_backend_lookup(torch.Tensor, FakeCudaBackend(triton=False)):
            counts = counts_class(4).update(torch.tensor([9 if rank == 1 else 0]), logits=LOGITS[:1])
        with pytest.raises(ValueError, match="y_true contains 9"):
            all_reduce(counts)
        with pytest.raises(ValueError, match="equal settings"):
            all_reduce(counts_class(4, ignore_index=rank))


def check_process_subgroup(rank, world_size, _):
    group = torch.distributed.new_group([0, 1])
    if rank < 2:
        assert (
            all_reduce(make_updated_counts("matrix"), group).total_weight
            == all_reduce(make_updated_counts("exact"), group).total_weight
            == 12
        )


def check_mismatches_raise_on_all_ranks(rank, world_size, _):
    for rank_0_counts, other_counts, setting in (
        (xpm.ConfusionMatrix(2), xpm.ConfusionMatrix(3), "classes"),
        (xpm.ConfusionMatrix(2), xpm.ConfusionMatrix(300), "classes"),
        (xpm.ConfusionMatrix(2), xpm.ClassCounts(2), "kind"),
        (xpm.ScoreCounts(2), xpm.ScoreCounts(2, bins=8), "bins"),
        (xpm.ClassCounts(2, groups="per_row"), xpm.ClassCounts(2), "groups"),
        (*(xpm.ClassCounts(2, target_names=names) for names in (["cat", "dog"], ["dog", "cat"])), "target_names"),
    ):
        with pytest.raises(ValueError, match=f"{setting} .* equal settings"):
            all_reduce(other_counts if rank else rank_0_counts)
    with pytest.raises(ValueError, match="cannot be ranked against"):
        all_reduce(xpm.ScoreCounts(2).update([1], **{"logits" if rank else "proba": [0.5]}))


def check_large_table(rank, world_size, _):
    y_true, y_pred = np.random.default_rng(0).integers(0, 300, (2, 2000))
    total = all_reduce(xpm.ConfusionMatrix(300).update(y_true[rank::world_size], y_pred[rank::world_size]))
    np.testing.assert_array_equal(total.to_array(), sk.confusion_matrix(y_true, y_pred, labels=range(300)))


def check_accelerate_loaders(rank, world_size, _):
    for dispatch_batches, split_batches, sample_count in itertools.product(
        (False, True), (False, True), (3, 12, 13, 20, 101)
    ):
        config = accelerate.DataLoaderConfiguration(split_batches=split_batches, dispatch_batches=dispatch_batches)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        assert accelerator.num_processes == world_size
        loader = accelerator.prepare(DataLoader(Subset(DATASET, range(sample_count)), 6))
        counts = xpm.ConfusionMatrix(4)
        for (logits, y_true), mask in zip(loader, batch_masks(loader), strict=True):
            counts.update(y_true, logits=logits, mask=mask)
        expected = sk.confusion_matrix(Y_TRUE[:sample_count], LOGITS[:sample_count].argmax(1), labels=range(4))
        np.testing.assert_array_equal(all_reduce(counts).to_array(), expected)


def assert_loop_matches_sklearn(loader, sample_count):
    """Assert that the loop from the user guide matches scikit-learn, in two passes over `loader`."""
    for _ in range(2):
        counts, scores = xpm.ConfusionMatrix(4), xpm.ScoreCounts(4)
        for (logits, y_true), mask in zip(loader, batch_masks(loader), strict=True):
            counts.update(y_true, logits=logits, mask=mask)
            scores.update(y_true, logits=logits, mask=mask)
        y_true, logits = Y_TRUE[:sample_count], LOGITS[:sample_count]
        np.testing.assert_array_equal(all_reduce(counts).to_array(), sk.confusion_matrix(y_true, logits.argmax(1)))
        assert_results_close(
            all_reduce(scores).roc_auc(), sk.roc_auc_score(y_true, logits.double().softmax(1), multi_class="ovr")
        )


def check_accelerate_and_fabric_loops(rank, world_size, _):
    accelerator = accelerate.Accelerator(cpu=True)
    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=world_size, plugins=LightningEnvironment())
    fabric.launch()
    assert accelerator.num_processes == fabric.world_size == world_size
    for prepare, sample_count in itertools.product((accelerator.prepare, fabric.setup_dataloaders), (37, 48, 101)):
        data = Subset(DATASET, range(sample_count))
        for order in ({}, {"shuffle": True}, {"sampler": range(sample_count)[::-1]}):
            loader = prepare(DataLoader(data, 8, **order))
            assert len(loader) < sample_count / 8
            assert_loop_matches_sklearn(loader, sample_count)


DISTRIBUTED_CASES = [
    check_rank_specific_clusters,
    check_padded_samplers,
    check_empty_rank,
    check_dynamic_groups,
    check_weights_on_one_rank,
    check_input_errors_raise_on_all_ranks,
    check_mismatches_raise_on_all_ranks,
    check_large_table,
    check_process_subgroup,
    check_accelerate_loaders,
    check_accelerate_and_fabric_loops,
]


def collect_unmasked_samples(loaders):
    pairs = (pair for loader in loaders for pair in zip(loader, batch_masks(loader), strict=True))
    return sorted(sample for samples, mask in pairs for sample in samples[mask].tolist())


@pytest.mark.parametrize("drop_last", [False, True])
def test_masks_keep_each_sample_of_a_distributed_sampler_once(drop_last):
    for sample_count, world_size, batch_size in itertools.product(range(1, 14), (1, 2, 3, 5), (1, 2, 4)):
        samplers = [DistributedSampler(range(sample_count), world_size, rank) for rank in range(world_size)]
        loaders = [
            DataLoader(range(sample_count), batch_size, sampler=sampler, drop_last=drop_last) for sampler in samplers
        ]
        assert collect_unmasked_samples(loaders) == sorted(
            {sample for loader in loaders for rows in loader for sample in rows.tolist()}
        )


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("even_batches", [False, True])
@pytest.mark.parametrize("split_batches", [False, True])
def test_masks_keep_each_sample_of_an_accelerate_loader_once(drop_last, even_batches, split_batches):
    for sample_count, world_size in itertools.product(range(1, 40), (1, 2, 3)):
        base_loader = DataLoader(range(sample_count), 6, drop_last=drop_last)
        options = {"even_batches": even_batches, "split_batches": split_batches}
        loaders = [prepare_data_loader(base_loader, None, world_size, rank, **options) for rank in range(world_size)]
        assert collect_unmasked_samples(loaders) == sorted(
            {sample for loader in loaders for rows in loader for sample in rows.tolist()}
        )


def test_masks_of_a_resumed_accelerate_loader():
    loaders = [prepare_data_loader(DataLoader(range(21), 4), None, 2, rank) for rank in range(2)]
    assert collect_unmasked_samples(accelerate.skip_first_batches(loader, 1) for loader in loaders) == list(
        range(8, 21)
    )


def test_masks_need_batches_of_a_known_size():
    for loader in (DataLoader(range(5), None), DataLoader(range(5), batch_sampler=[[0], [1, 2]]), [1, 2]):
        with pytest.raises(ValueError, match="must be a DataLoader with a batch_size"):
            batch_masks(loader)


def test_without_a_process_group():
    counts = make_updated_counts("matrix")
    assert all_reduce(counts).update(**make_batch("matrix")).total_weight == 2 * counts.total_weight
    assert torch.cat(list(batch_masks(DataLoader(DATASET, 10, drop_last=True)))).tolist() == [True] * 100
