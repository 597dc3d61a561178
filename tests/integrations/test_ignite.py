import io

import pytest
import sklearn.metrics as sk
import torch
from accelerate.data_loader import prepare_data_loader

pytest.importorskip("ignite")

from ignite.engine import DeterministicEngine, Engine, Events, create_supervised_evaluator
from ignite.handlers import Checkpoint
from ranks import DATASET, LOGITS, METRIC_NAMES, Y_TRUE, compute_expected
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset

import xpmetrics as xpm
from xpmetrics.integrations.ignite import attach


def test_evaluator_equals_sklearn():
    evaluator = create_supervised_evaluator(torch.nn.Identity())
    attach(evaluator, xpm.ConfusionMatrix(4), METRIC_NAMES)
    attach(evaluator, xpm.ScoreCounts(4), "roc_auc", predictions="logits")
    evaluator.run(DataLoader(Subset(DATASET, range(30)), 16))
    auc = sk.roc_auc_score(Y_TRUE, LOGITS.double().softmax(1), multi_class="ovr")
    assert evaluator.run(DataLoader(DATASET, 16)).metrics == pytest.approx(compute_expected() | {"roc_auc": auc})


def check_masked_run(*_):
    loader = DataLoader(DATASET, 16, sampler=DistributedSampler(DATASET))
    engine = Engine(lambda _, item: (*item[0], {"mask": item[1]}))
    attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
    assert engine.run(list(zip(loader, xpm.distributed.batch_masks(loader), strict=True))).metrics == pytest.approx(
        compute_expected()
    )


def check_padded_run(*_):
    for engine_class, batch_size, shuffle in (
        (Engine, 16, True),
        (Engine, 10, False),
        (DeterministicEngine, 16, False),
    ):
        engine = engine_class(lambda _, batch: batch)
        attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
        loader = DataLoader(DATASET, batch_size, sampler=DistributedSampler(DATASET, shuffle=shuffle))
        assert engine.run(loader, max_epochs=2).metrics == pytest.approx(compute_expected())


def make_checkpoint_objects(save_first, checkpoints):
    """Return an engine and its metrics. The engine appends to `checkpoints` after every iteration."""
    engine, objects = DeterministicEngine(lambda _, batch: batch), {}

    def save_checkpoint(checkpoint, *_):
        file = io.BytesIO()
        torch.save(checkpoint["metrics"], file)
        file.seek(0)
        checkpoints.append({"engine": checkpoint["engine"], "metrics": torch.load(file, weights_only=True)})

    def run_checkpoint():
        Checkpoint(objects, save_checkpoint)(engine)

    if save_first:
        engine.add_event_handler(Events.ITERATION_COMPLETED, run_checkpoint)
    names = {name: name for name in METRIC_NAMES} | {"rows": lambda counts: counts.total_weight}
    objects |= {"engine": engine, "metrics": attach(engine, xpm.ConfusionMatrix(4), names)}
    if not save_first:
        engine.add_event_handler(Events.ITERATION_COMPLETED, run_checkpoint)
    return objects


def check_resumed_run(rank, world_size, _):
    loader = DataLoader(DATASET, 16, sampler=DistributedSampler(DATASET, world_size, rank, shuffle=False))
    expected = pytest.approx(compute_expected() | {"rows": 101})
    for save_first in (False, True):
        checkpoints = []
        assert make_checkpoint_objects(save_first, checkpoints)["engine"].run(loader, max_epochs=2).metrics == expected
        # At the end of the first epoch, and midway through the second.
        for checkpoint in (checkpoints[len(loader) - 1], checkpoints[len(loader) + 1]):
            objects = make_checkpoint_objects(save_first, [])
            Checkpoint.load_objects(objects, checkpoint)
            assert objects["engine"].run(loader).metrics == expected


def test_resuming_on_one_process():
    check_resumed_run(0, 1, None)


def test_a_new_run_discards_loaded_counts():
    checkpoints, loader = [], DataLoader(DATASET, 16)
    make_checkpoint_objects(False, checkpoints)["engine"].run(loader)
    objects = make_checkpoint_objects(False, [])
    objects["metrics"].load_state_dict(checkpoints[2]["metrics"])
    assert objects["engine"].run(loader).metrics["rows"] == 101
    with pytest.raises(ValueError, match="classes"):
        attach(Engine(print), xpm.ConfusionMatrix(5), METRIC_NAMES).load_state_dict(checkpoints[2]["metrics"])


DISTRIBUTED_CASES = [check_masked_run, check_padded_run, check_resumed_run]


def make_rank_1_loader(batch_size=16):
    """Return a loader of the odd samples, followed by sample 0 as padding."""
    return DataLoader(DATASET, batch_size, sampler=DistributedSampler(DATASET, 2, 1, shuffle=False))


def run_engine(run_step, data, counts=None, names=METRIC_NAMES, **options):
    engine = Engine(lambda _, batch: run_step(*batch))
    attach(engine, counts or xpm.ConfusionMatrix(4), names, **options)
    return engine.run(data).metrics


ODD_ROWS = list(range(1, 101, 2))


@pytest.mark.parametrize(
    "run_step",
    [
        lambda logits, y_true: (logits, y_true[:, None]),
        lambda logits, y_true: (list(logits), list(y_true)),
        lambda logits, y_true: (logits.argmax(1).tolist(), y_true.tolist()),
        lambda logits, y_true: {"y_pred": logits, "y": y_true, "sample_weight": 2.0, "loss": 0.5},
    ],
)
def test_padding_is_dropped_from_each_output_format(run_step):
    assert run_engine(run_step, make_rank_1_loader()) == pytest.approx(compute_expected(ODD_ROWS))


@pytest.mark.parametrize("join", [list, lambda items: torch.nested.nested_tensor(items, layout=torch.jagged)])
def test_padding_is_dropped_from_ragged_outputs(join):
    def run_step(logits, y_true):
        lengths = (y_true + 1).tolist()
        return [join([row.expand(n, *row.shape) for row, n in zip(x, lengths, strict=True)]) for x in (logits, y_true)]

    rows = [row for row in ODD_ROWS for _ in range(Y_TRUE[row] + 1)]
    assert run_engine(run_step, make_rank_1_loader(), xpm.ConfusionMatrix(4, class_axis=-1)) == pytest.approx(
        compute_expected(rows)
    )


def test_multilabel_rows_as_lists_of_names():
    output = [["a", "b"], ["b"]], [["a"], ["b"]]
    assert run_engine(lambda: output, [()], xpm.MultilabelCounts(["a", "b"]), "accuracy") == {"accuracy": 0.5}


def test_drop_padding_false_counts_padding():
    assert run_engine(lambda *pair: pair, make_rank_1_loader(), drop_padding=False) == pytest.approx(
        compute_expected([*ODD_ROWS, 0])
    )


def test_flattened_outputs():
    def repeat_rows(logits, y_true):
        return logits.repeat(2, 1), y_true.reshape(-1).repeat(2)

    for batch_size in (None, 1):
        assert run_engine(repeat_rows, make_rank_1_loader(batch_size)) == pytest.approx(compute_expected(ODD_ROWS))
    with pytest.raises(ValueError, match="one row per sample"):
        run_engine(repeat_rows, make_rank_1_loader())
    masks = xpm.distributed.batch_masks(make_rank_1_loader())
    masked = run_engine(lambda *pair: (*repeat_rows(*pair), {"mask": next(masks).repeat(2)}), make_rank_1_loader())
    assert masked == pytest.approx(compute_expected(ODD_ROWS))


def test_accelerate_loaders():
    class Stream(IterableDataset):
        def __iter__(self):
            return (DATASET[row] for row in range(101))

    # The batches of rank 1 are rows 30 to 59, and rows 90 to 100 followed by padding samples.
    indexed, streamed = (prepare_data_loader(DataLoader(data, 30), None, 2, 1) for data in (DATASET, Stream()))
    assert run_engine(lambda *pair: pair, indexed) == pytest.approx(compute_expected([*range(30, 60), *range(90, 101)]))
    with pytest.raises(ValueError, match="requires a map-style dataset"):
        run_engine(lambda *pair: pair, streamed)


def test_epochs_that_are_not_one_pass_over_the_loader():
    engine = Engine(lambda _, batch: batch)
    attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
    # Three batches of 17. The second epoch has the last batch and then the first.
    actual = engine.run(make_rank_1_loader(17), max_epochs=2, epoch_length=2).metrics
    assert actual == pytest.approx(compute_expected(ODD_ROWS[34:] + ODD_ROWS[:17]))
    engine.add_event_handler(Events.ITERATION_COMPLETED(once=1), engine.terminate_epoch)
    assert engine.run(make_rank_1_loader(17), max_epochs=2, epoch_length=3).metrics == pytest.approx(
        compute_expected(ODD_ROWS)
    )


@pytest.mark.parametrize("key", ["sample_weights", "sample_wieght", "weights", "masks", "groups"])
def test_a_misspelled_keyword_raises(key):
    for output in ((LOGITS, Y_TRUE, {key: Y_TRUE}), {"y_pred": LOGITS, "y": Y_TRUE, key: Y_TRUE}):
        with pytest.raises(ValueError, match=f"'{key}'.*Did you mean"):
            run_engine(lambda output: output, [[output]])


def test_other_keys_are_ignored():
    extra_outputs = dict.fromkeys(["loss", "task", "attention_mask", "class_weight", "x", 0], 1)
    assert run_engine(lambda: {"y_pred": LOGITS, "y": Y_TRUE, **extra_outputs}, [()]) == pytest.approx(
        compute_expected()
    )


def test_counts_with_different_settings_have_separate_keys():
    y_true, proba = Y_TRUE == 0, LOGITS[:, 0].sigmoid()
    counts = [
        xpm.ClassCounts(2, threshold=0.3),
        xpm.ConfusionMatrix(2, threshold=0.3),
        xpm.ClassCounts(2, threshold=0.7),
    ]
    expected = {"f1": sk.f1_score(y_true, proba >= 0.3), "f1/counts_2": sk.f1_score(y_true, proba >= 0.7)}
    assert run_engine(lambda: (proba, y_true), [()], counts, "f1", predictions="proba") == pytest.approx(expected)


def test_counts_with_equal_settings_share_one_key():
    counts = [xpm.ConfusionMatrix(4), xpm.TopKCounts(4), xpm.ClassCounts(4, groups=4)]
    actual = run_engine(lambda: (LOGITS, Y_TRUE, {"group": Y_TRUE}), [()], counts, predictions="logits")
    assert actual == pytest.approx(compute_expected())


def test_two_attachments_cannot_share_a_key():
    engine = Engine(lambda _, batch: batch)
    attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
    with pytest.raises(ValueError, match=r"both write 'accuracy'.*prefix="):
        attach(engine, xpm.ConfusionMatrix(4, ignore_index=0), "accuracy")
    attach(engine, xpm.ConfusionMatrix(4, ignore_index=0), "accuracy", prefix="fg/")
    expected = compute_expected() | {"fg/accuracy": compute_expected(Y_TRUE != 0)["accuracy"]}
    assert engine.run([(LOGITS, Y_TRUE)]).metrics == pytest.approx(expected)


def test_an_invalid_output_raises_on_the_first_batch():
    engine = Engine(lambda *_: 0.25)
    attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
    with pytest.raises(ValueError, match=r"must be \(y_pred, y\)"):
        engine.run(range(5))
    assert engine.state.iteration == 1
