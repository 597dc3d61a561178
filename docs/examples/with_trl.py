"""Exact accuracy and perplexity per data source from TRL's fused output layer, which builds no logits."""

import math

import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import xpmetrics as xpm
from xpmetrics.integrations.transformers import compute_metrics


class TokenLossTrainer(SFTTrainer):
    @torch.no_grad()
    def prediction_step(self, model, inputs, *_, **__):
        inputs = self._prepare_inputs(inputs)
        with self.compute_loss_context_manager():
            outputs = model(**inputs, fused_lm_head=True)
        labels = inputs["labels"][:, 1:].contiguous()
        # TRL reports only whether the argmax is correct. Any other token stands for an incorrect one.
        y_pred = torch.where(outputs.is_top1, labels, (labels == 0).long())
        return outputs.loss, (-outputs.log_probs, y_pred), labels


texts = ["One, two, three, four, five, six.", "for i in range(10):\n    print(i)", "The capital of France is Paris."]
dataset, sources = Dataset.from_dict({"text": texts}), ["web", "code", "web"]
tokens = xpm.TopKCounts(50_257, max_k=1, groups="auto")
trainer = TokenLossTrainer(
    "distilbert/distilgpt2",
    SFTConfig("output", per_device_eval_batch_size=2, use_cpu=True, bf16=False, report_to=[]),
    train_dataset=dataset,
    eval_dataset=dataset,
    compute_metrics=compute_metrics(
        tokens, ["perplexity", "accuracy"], task="token", predictions="losses", group=sources
    ),
)
metrics = trainer.evaluate()

inputs = trainer.data_collator(list(trainer.eval_dataset))
assert math.isclose(metrics["eval_perplexity"], trainer.model(**inputs).loss.exp().item(), rel_tol=1e-4)
print(metrics)
