import pytest
import sklearn.metrics as sk
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import DATASET, LOGITS, METRIC_NAMES, Y_TRUE, compute_expected
from test_lightning import (
    ONE_EPOCH,
    Model,
    ResumableModel,
    assert_counts_match_rows,
    get_logged_metrics,
    make_subset_loader,
    make_trainer,
)
from torch.utils.data import DataLoader

import xpmetrics as xpm
from xpmetrics.integrations.lightning import MetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def make_head_outputs(logits, y_true, _):
    return {"topic": {"y_true": y_true, "logits": logits}, "spam": {"y_true": y_true == 0, "logits": logits[:, 0]}}


class MultiHeadModel(Model):
    def __init__(self, step=make_head_outputs):
        super().__init__()
        self.step = step

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(*batch, dataloader_idx)


class ResumableMultiHeadModel(MultiHeadModel, ResumableModel):
    pass


def make_callback(**options):
    heads = {"topic": xpm.ConfusionMatrix(4), "spam": [xpm.ClassCounts(2), xpm.ScoreCounts(2)]}
    return MetricsCallback(heads, [*METRIC_NAMES, "roc_auc"], **options)


def compute_expected_by_head(prefix):
    y_true, score = Y_TRUE == 0, LOGITS[:, 0]
    return compute_expected(prefix=f"{prefix}topic/") | {
        f"{prefix}spam/accuracy": sk.accuracy_score(y_true, score > 0),
        f"{prefix}spam/f1_macro": sk.f1_score(y_true, score > 0, average="macro"),
        f"{prefix}spam/roc_auc": sk.roc_auc_score(y_true, score),
    }


def check_padding_is_dropped_per_head(rank, world_size, output_directory):
    metrics = make_callback(prefix="ema/")
    (actual,) = make_trainer(output_directory, metrics).validate(
        MultiHeadModel(), DataLoader(DATASET, 11), verbose=False
    )
    assert actual == pytest.approx(compute_expected_by_head("val/ema/"))
    assert_counts_match_rows(metrics.latest["val"]["topic"], slice(None))
    assert [counts.total_weight for counts in metrics.latest["val"]["spam"]] == [101, 101]


def check_heads_resume_mid_epoch(rank, world_size, output_directory):
    checkpoint = ModelCheckpoint(output_directory, "{step}", every_n_train_steps=3, save_top_k=-1)
    make_trainer(output_directory, make_callback(), checkpoint, **ONE_EPOCH).fit(ResumableMultiHeadModel())
    trainer = make_trainer(output_directory, make_callback(), **ONE_EPOCH)
    trainer.fit(ResumableMultiHeadModel(), ckpt_path=output_directory / "step=3.ckpt", weights_only=True)
    assert get_logged_metrics(trainer, compute_expected_by_head("train/")) == pytest.approx(
        compute_expected_by_head("train/")
    )


def check_one_loader_per_head(rank, world_size, output_directory):
    def make_single_head_output(logits, y_true, loader_index):
        return {"y_true": y_true, "ab"[loader_index]: {"logits": logits}}

    metrics = MetricsCallback({"a": xpm.ClassCounts(4), "b": xpm.ClassCounts(4)}, METRIC_NAMES)
    actual = make_trainer(output_directory, metrics).validate(
        MultiHeadModel(make_single_head_output), [make_subset_loader(31, 4), make_subset_loader(47, 5)], verbose=False
    )
    assert actual[0] | actual[1] == pytest.approx(
        compute_expected(slice(31), "val/a/", "/dataloader_idx_0")
        | compute_expected(slice(47), "val/b/", "/dataloader_idx_1")
    )


DISTRIBUTED_CASES = [check_padding_is_dropped_per_head, check_heads_resume_mid_epoch, check_one_loader_per_head]


@pytest.mark.parametrize("case", DISTRIBUTED_CASES)
def test_on_one_process(case, tmp_path):
    case(0, 1, tmp_path)


def test_a_shared_group_applies_only_to_heads_with_groups(tmp_path):
    metrics = MetricsCallback(
        {"topic": xpm.ConfusionMatrix(4, groups="auto"), "spam": xpm.ClassCounts(2)}, METRIC_NAMES
    )
    model = MultiHeadModel(lambda logits, y_true, _: make_head_outputs(logits, y_true, _) | {"group": y_true % 2})
    make_trainer(tmp_path, metrics).validate(model, DataLoader(DATASET, 30), verbose=False)
    assert_counts_match_rows(metrics.latest["val"]["topic"].group(1), Y_TRUE % 2 == 1)
    assert metrics.latest["val"]["spam"].total_weight == 101


def test_a_function_applies_to_a_head_with_dynamic_groups(tmp_path):
    heads = {"topic": xpm.ConfusionMatrix(4, groups="auto"), "spam": xpm.ClassCounts(2, groups=2)}
    metrics = MetricsCallback(heads, {"odd": lambda c: c.group(1).total_weight})
    model = MultiHeadModel(lambda logits, y_true, _: make_head_outputs(logits, y_true, _) | {"group": y_true % 2})
    (actual,) = make_trainer(tmp_path, metrics).validate(model, DataLoader(DATASET, 30), verbose=False)
    assert actual == dict.fromkeys(["val/topic/odd", "val/spam/odd"], (Y_TRUE % 2).sum())


def test_a_function_that_fails_on_one_head_warns():
    heads = {"topic": xpm.ConfusionMatrix(4), "spam": xpm.ClassCounts(2)}
    with pytest.warns(UserWarning, match="head 'topic' will not log 'f2'"):
        MetricsCallback(heads, {"acc": "accuracy", "f2": lambda c: c.fbeta(2, average="binary")})


@pytest.mark.parametrize(
    ("heads", "names", "message"),
    [
        ({"a": xpm.ClassCounts(2)}, "roc_auc", "cannot compute 'roc_auc'"),
        ({"a": xpm.ClassCounts(2), "b": xpm.ScoreCounts(2)}, "roc_auc", "head 'a' support none of the metrics"),
        ({"loss": xpm.ClassCounts(2)}, "f1", "not a reserved output key"),
    ],
)
def test_invalid_heads_raise(heads, names, message):
    with pytest.raises(ValueError, match=message):
        MetricsCallback(heads, names)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda z, y, _: {"y_true": y, "logits": z}, r"heads \['topic', 'spam'\], but returned the keys"),
        (lambda z, y, _: {"topic": {"y_true": y, "logits": z}, "spma": {"logits": z}}, "under 'spma', but the heads"),
        (lambda z, y, _: {"topic": (z, y)}, "a tuple for the head 'topic'"),
        (lambda z, y, _: {"topic": {"logits": z}}, "no 'y_true' for the head 'topic'"),
        (lambda z, y, _: {"spam": {"y_true": y, "logits": z}}, "while updating the head 'spam'"),
    ],
)
def test_an_invalid_output_raises(step, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make_trainer(tmp_path, make_callback()).validate(MultiHeadModel(step), make_subset_loader(8, 4), verbose=False)
