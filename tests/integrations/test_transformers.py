import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
import torch
import transformers
from accelerate.data_loader import prepare_data_loader
from ranks import METRIC_NAMES

import xpmetrics as xpm
from xpmetrics.integrations import trainer_samples
from xpmetrics.integrations.transformers import compute_metrics

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")
MODELS = {
    "sequence": "GPT2ForSequenceClassification",
    "token": "GPT2ForTokenClassification",
    "next_token": "GPT2LMHeadModel",
}


def make_trainer(output_directory, task, metrics, preprocess=None, **options):
    """Return a trainer for a small model, the labels of its dataset, and the model's logits for that dataset."""
    torch.manual_seed(0)
    model_options = {"vocab_size": 5, "num_labels": 5, "n_embd": 8, "n_layer": 1, "n_head": 1, "initializer_range": 1.0}
    model = getattr(transformers, MODELS[task])(
        transformers.GPT2Config(**model_options, pad_token_id=0, bos_token_id=0, eos_token_id=0)
    ).eval()
    tokens, labels = (torch.randint(1, 5, (21, 6)), torch.randint(0, 5, (21,) if task == "sequence" else (21, 6)))
    labels[torch.rand(labels.shape) < 0.2] = -100
    arguments = transformers.TrainingArguments(
        output_directory, per_device_eval_batch_size=4, use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    rows = [{"input_ids": t, "labels": label} for t, label in zip(tokens, labels, strict=True)]
    trainer = transformers.Trainer(
        model, arguments, eval_dataset=rows, compute_metrics=metrics, preprocess_logits_for_metrics=preprocess
    )
    return trainer, labels, model(tokens).logits.detach()


def assert_equals_sklearn(actual, y_true, logits):
    y_true, y_pred = y_true[y_true != -100], logits.argmax(-1)[y_true != -100]
    assert actual["eval_accuracy"] == pytest.approx(sk.accuracy_score(y_true, y_pred))
    assert actual["eval_f1_macro"] == pytest.approx(sk.f1_score(y_true, y_pred, average="macro"))


@pytest.mark.parametrize("options", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}], ids=str)
@pytest.mark.parametrize("task", MODELS)
@pytest.mark.parametrize("preprocess", [None, lambda logits, _: logits.argmax(-1)])
def test_trainer_equals_sklearn(tmp_path, task, options, preprocess):
    metrics = compute_metrics(xpm.ClassCounts(5), METRIC_NAMES, task=task)
    trainer, y_true, logits = make_trainer(tmp_path, task, metrics, preprocess, **options)
    trainer.evaluate(trainer.eval_dataset[:9])  # Must not affect the next evaluation.
    if task == "next_token":
        y_true, logits = y_true[:, 1:], logits[:, :-1]
    assert_equals_sklearn(trainer.evaluate(), y_true, logits)


class InterruptOnce(transformers.TrainerCallback):
    step_count = 0

    def on_prediction_step(self, *_, **__):
        self.step_count += 1
        if self.step_count == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize("next_evaluation", ["a new loader", "the same loader", "all at once"])
def test_an_interrupted_evaluation_does_not_affect_the_next(tmp_path, next_evaluation):
    metrics = compute_metrics(xpm.ClassCounts(5), METRIC_NAMES, task="token")
    trainer, y_true, logits = make_trainer(tmp_path, "token", metrics, batch_eval_metrics=True)
    if next_evaluation == "the same loader":  # As with persistent workers.
        loader = trainer.get_eval_dataloader()
        trainer.get_eval_dataloader = lambda _: loader
    trainer.add_callback(InterruptOnce())
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate()
    trainer.args.batch_eval_metrics = next_evaluation != "all at once"
    assert_equals_sklearn(trainer.evaluate(), y_true, logits)


def test_log_loss_of_probabilities(tmp_path):
    metrics = compute_metrics(xpm.TopKCounts(5), "log_loss", predictions="proba")
    trainer, y_true, logits = make_trainer(tmp_path, "sequence", metrics, lambda logits, _: logits.softmax(-1))
    expected = torch.nn.functional.cross_entropy(logits, y_true).item()
    assert trainer.evaluate()["eval_log_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_counts_keep_their_class_axis():
    y_true = torch.tensor([[[0, 0], [1, 1]], [[1, 0], [1, 1]]])
    logits = torch.eye(2)[y_true].movedim(-1, 1)
    metrics = compute_metrics(xpm.ConfusionMatrix(2, class_axis=1), "accuracy", task="token")
    assert metrics((logits, y_true)) == metrics((logits, y_true[:, None])) == {"accuracy": 1}


def test_next_tokens_with_the_classes_first():
    tokens = torch.tensor([[0, 1, 2, 2], [2, 0, 1, 0]])
    next_tokens = tokens.roll(-1, 1)
    metrics = compute_metrics(xpm.ConfusionMatrix(3, class_axis=1), "accuracy", task="next_token")
    assert metrics((torch.eye(3)[next_tokens].mT, tokens)) == metrics((next_tokens, tokens)) == {"accuracy": 1}


def test_one_hot_labels():
    y_true = torch.tensor([[1, 0, 0], [0, 1, 0], [-100, -100, -100]])
    metrics = compute_metrics(xpm.ConfusionMatrix(3, one_hot=True), "accuracy")
    assert metrics((torch.eye(3)[[0, 2, 2]], y_true)) == {"accuracy": 0.5}


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_floats_without_a_class_axis_require_the_predictions_argument(shape):
    outputs = np.reshape([0.0, 1.0, 0.0], shape), np.array([0, 1, 0])
    with pytest.raises(ValueError, match=r"no class axis\. Pass predictions="):
        compute_metrics(xpm.ClassCounts(2), "accuracy")(outputs)
    assert compute_metrics(xpm.ClassCounts(2), "accuracy", predictions="labels")(outputs) == {"accuracy": 1}


@pytest.mark.parametrize("options", [{}, {"batch_eval_metrics": True}], ids=str)
def test_a_mixture_of_experts_model(tmp_path, options):
    metrics = compute_metrics(xpm.ClassCounts(5), METRIC_NAMES, task="next_token")
    trainer, y_true, _ = make_trainer(tmp_path, "next_token", metrics, **options)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(
        vocab_size=5, num_hidden_layers=1, num_local_experts=2, output_router_logits=True, **sizes
    )
    model, rows = transformers.MixtralForCausalLM(config).eval(), trainer.eval_dataset
    actual = transformers.Trainer(model, trainer.args, eval_dataset=rows, compute_metrics=metrics).evaluate()
    logits = model(torch.stack([row["input_ids"] for row in rows])).logits
    assert_equals_sklearn(actual, y_true[:, 1:], logits[:, :-1])


def test_an_auxiliary_loss_for_each_label_is_not_the_logits():
    metrics = compute_metrics(xpm.ClassCounts(3), "accuracy", predictions="logits")
    assert metrics(((np.ones(3), np.eye(3)), np.arange(3))) == {"accuracy": 1}


@pytest.mark.parametrize("outputs", [None, (), np.ones(2), (np.ones(()), None)], ids=repr)
def test_outputs_without_logits_raise(outputs):
    with pytest.raises(ValueError, match=r"no logits for labels of shape \(2, 3\)"):
        compute_metrics(xpm.ClassCounts(2), "accuracy", task="next_token")((outputs, np.ones((2, 3), int)))


def test_invalid_arguments_raise(tmp_path):
    trainer, y_true, logits = make_trainer(tmp_path, "next_token", compute_metrics(xpm.ClassCounts(5), METRIC_NAMES))
    with pytest.raises(ValueError, match="'next_token'"):
        trainer.evaluate()
    with pytest.raises(ValueError, match="label_names"):
        trainer.compute_metrics(((logits, logits), (y_true, y_true)))
    with pytest.raises(ValueError, match="predictions must be one of"):
        compute_metrics(xpm.ClassCounts(5), METRIC_NAMES, predictions="probabilities")


def test_accuracy_at_a_tie_does_not_depend_on_the_order_of_the_counts():
    counts, outputs = [xpm.TopKCounts(3), xpm.ConfusionMatrix(3)], (np.array([[1.0, 1, 0]]), np.array([0]))
    for ordered_counts in (counts, counts[::-1]):
        assert compute_metrics(ordered_counts, "accuracy")(outputs) == {"accuracy": 1}


class LossTrainer(transformers.Trainer):
    """A trainer that returns only per-token losses and predictions, as one with a fused output layer can."""

    @torch.no_grad()
    def prediction_step(self, model, inputs, *_, **__):
        logits, labels = model(inputs["input_ids"]).logits[:, :-1], inputs["labels"][:, 1:].contiguous()
        losses = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
        return losses.mean(), (losses, logits.argmax(-1)), labels


def assert_sources_are_exact(output_directory, predictions, **options):
    sources, names = np.array(["code", "web", "web"] * 7), ["accuracy", "perplexity"]
    task = "token" if predictions == "losses" else "next_token"
    metrics = compute_metrics(
        xpm.TopKCounts(5, groups="auto"), names, task=task, predictions=predictions, group=sources
    )
    trainer, y_true, logits = make_trainer(output_directory, "next_token", metrics, **options)
    trainer.__class__ = LossTrainer if predictions == "losses" else transformers.Trainer
    actual = trainer.evaluate()
    for suffix, rows in {"": slice(None), "/code": sources == "code", "/web": sources == "web"}.items():
        labels, scores = y_true[rows, 1:], logits[rows, :-1]
        perplexity = torch.nn.functional.cross_entropy(scores.mT, labels).exp().item()
        accuracy = (scores.argmax(-1) == labels)[labels != -100].double().mean().item()
        assert [actual[f"eval_{name}{suffix}"] for name in names] == pytest.approx([accuracy, perplexity], rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}], ids=str)
@pytest.mark.parametrize("predictions", [None, "losses"])
def test_metrics_are_reported_per_source(tmp_path, predictions, options):
    assert_sources_are_exact(tmp_path, predictions, **options)


@pytest.mark.parametrize("batch_eval_metrics", [False, True])
def test_groups_follow_length_grouped_sampling(tmp_path, batch_eval_metrics):
    options = {"train_sampling_strategy": "group_by_length", "batch_eval_metrics": batch_eval_metrics}
    assert_sources_are_exact(tmp_path, None, **options)


@pytest.mark.parametrize("container", [list, torch.tensor, lambda ids: pd.Series(ids, index=range(21, 0, -1))])
def test_groups_follow_a_loader_that_is_reused(tmp_path, container):
    metrics = compute_metrics(xpm.ClassCounts(5, groups=2), "accuracy", task="token", group=container([0, 1, 1] * 7))
    trainer, y_true, logits = make_trainer(tmp_path, "token", metrics, train_sampling_strategy="group_by_length")
    loader = trainer.get_eval_dataloader()
    trainer.get_eval_dataloader = lambda _: loader  # As with persistent workers. Each pass has another order.
    expected = (logits.argmax(-1) == y_true)[::3][y_true[::3] != -100].double().mean().item()
    assert [trainer.evaluate()["eval_accuracy/0"] for _ in range(3)] == pytest.approx([expected] * 3)


def test_groups_with_an_unknown_sample_order_raise(tmp_path):
    metrics = compute_metrics(xpm.ClassCounts(5, groups=2), "accuracy", task="token", group=[0, 1, 1] * 7)
    trainer, *_ = make_trainer(tmp_path, "token", metrics)
    trainer._get_eval_sampler = torch.utils.data.RandomSampler
    with pytest.raises(ValueError, match="order is unknown: the sampler is a SeedableRandomSampler"):
        trainer.evaluate()


@pytest.mark.parametrize(
    ("sample_count", "expected"), [(8, [0, 1, 4, 5, 8, 9, 12, 13]), (6, [0, 1, 4, 5, 8, 9]), (7, None)]
)
def test_distinct_rows_of_data_and_tensor_parallel_ranks(monkeypatch, sample_count, expected):
    monkeypatch.setattr(trainer_samples, "_get_world_size", lambda: 4)
    monkeypatch.setattr(trainer_samples, "get_replica_count", lambda: 2)
    loader = prepare_data_loader(torch.utils.data.DataLoader(range(sample_count), 2), num_processes=2, process_index=0)
    list(loader)
    row_count = sample_count // 4 * 8 + sample_count % 4
    if expected is None:
        with pytest.raises(ValueError, match="keeps only 2 of the 3 samples"):
            trainer_samples.find_distinct_rows(loader, row_count)
    else:
        assert trainer_samples.find_distinct_rows(loader, row_count).tolist() == expected


@pytest.mark.parametrize("group", [[0], [0, 1, 1]])
def test_group_needs_one_entry_per_sample(group):
    with pytest.raises(ValueError, match=f"group has {len(group)} entries"):
        compute_metrics(xpm.ClassCounts(2, groups=2), "accuracy", group=group)((np.eye(2), np.array([0, 1])))


def check_metrics_per_source(rank, world_size, output_directory):
    for predictions, batch_eval_metrics in ((None, False), ("losses", True)):
        assert_sources_are_exact(output_directory, predictions, batch_eval_metrics=batch_eval_metrics)


DISTRIBUTED_CASES = [check_metrics_per_source]


@pytest.mark.parametrize("second_output", [np.array([9, 3, 4, 7]), np.ones((4, 8))])
def test_binary_logits_before_another_output_are_not_taken_for_a_loss(second_output):
    logits, y_true = np.array([-1, 2, 0.5, 1]), np.array([0, 1, 1, 0])
    metrics = compute_metrics(xpm.ScoreCounts(2), "roc_auc", predictions="logits")
    assert metrics(((logits, second_output), y_true)) == {"roc_auc": 0.75}
    with pytest.raises(ValueError, match="could both be its predictions"):
        metrics(((logits, np.ones((4, 2))), y_true))


def test_padded_choices_rank_last():
    logits = np.array([[-120, -150, -100], [-130, -110, -140]], np.float32)
    assert compute_metrics(xpm.TopKCounts(3), "accuracy")((logits, np.array([0, 1]))) == {"accuracy": 1}


def test_ranking_at_each_position_names_the_counts_to_use():
    with pytest.raises(ValueError, match="use TopKCounts"):
        compute_metrics(xpm.RankingCounts(2), "ndcg@2", task="token")((np.eye(3)[None], np.array([[0, 1, 2]])))


def test_counts_that_differ_in_byte_lengths_or_cutoff_are_both_reported():
    tokens = [xpm.TopKCounts(3, token_byte_lengths=[length] * 3) for length in (1, 2)]
    values = compute_metrics(tokens, "bits_per_byte")((np.zeros((3, 3)), np.arange(3)))
    assert values == pytest.approx({"bits_per_byte": np.log2(3), "bits_per_byte/counts_1": np.log2(3) / 2})
    metrics = compute_metrics([xpm.RankingCounts(1), xpm.RankingCounts(3)], {"hits": lambda c: c.hit_rate()})
    assert metrics((-np.eye(3), np.eye(3))) == {"hits": 0, "hits/counts_1": 1}


def test_group_values_do_not_depend_on_the_order_of_the_counts():
    counts = [xpm.ClassCounts(2), xpm.ClassCounts(2, groups="auto"), xpm.ClassCounts(2, threshold=0.7, groups="auto")]
    metrics = compute_metrics(counts, "recall", predictions="proba", group=["a", "b"])
    expected = {"recall": 1, "recall/a": 1, "recall/b": 1}
    expected |= {"recall/counts_2": 0.5, "recall/a/counts_2": 0, "recall/b/counts_2": 1}
    assert metrics((np.array([0.6, 0.9]), np.array([1, 1]))) == expected
