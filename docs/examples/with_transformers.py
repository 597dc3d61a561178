"""distilgpt2's next-token accuracy and macro F1 over 50,257 classes, with no logits accumulated.

It downloads the model (350 MB) from huggingface.co. The text is Python's own language reference.
"""

import tempfile
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import xpmetrics as xpm
from xpmetrics.integrations.transformers import compute_metrics

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
tokens = tokenizer(" ".join(topics["execmodel"].split()), verbose=False).input_ids
rows = [{"input_ids": tokens[i : i + 128], "labels": tokens[i : i + 128]} for i in range(0, 1024, 128)]

classes = model.config.vocab_size
metrics = compute_metrics(
    [xpm.ClassCounts(classes), xpm.TopKCounts(classes)],
    ["accuracy", "f1_macro", "top_5_accuracy", "log_loss"],
    task="next_token",
)
with tempfile.TemporaryDirectory() as output_directory:
    arguments = TrainingArguments(output_directory, batch_eval_metrics=True, per_device_eval_batch_size=2, report_to=[])
    print(Trainer(model, arguments, eval_dataset=rows, compute_metrics=metrics).evaluate())
