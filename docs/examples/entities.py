"""Score dslim/bert-base-NER by entity, through the Transformers `Trainer`. The first run downloads the model (430 MB).

The sentences were written for this example, and are model-labelled. They are too few to judge the model by.
"""

import re
import tempfile

from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
)

import xpmetrics as xpm
from xpmetrics.integrations.transformers import compute_metrics

SENTENCES = [
    "[Marie Curie PER] left [Warsaw LOC] to study at the [University of Paris ORG] .",
    "The [European Central Bank ORG] has its seat in [Frankfurt am Main LOC] .",
    "[Roald Amundsen PER] , a [Norwegian MISC] explorer , reached the [South Pole LOC] first .",
    "[Toyota ORG] builds cars in [Kentucky LOC] and in [Derbyshire LOC] .",
    "[Ada Lovelace PER] wrote about the [Analytical Engine MISC] of [Charles Babbage PER] .",
    "[Borussia Dortmund ORG] won the [Champions League MISC] in [Munich LOC] .",
    "[Washington PER] crossed the [Delaware River LOC] in winter .",
    "The train was late again , and nobody said why .",
    "[Chinua Achebe PER] set [Things Fall Apart MISC] in [Nigeria LOC] .",
    "[Doctors Without Borders ORG] sent nurses to [Port-au-Prince LOC] .",
    "[Rolls-Royce ORG] makes engines for the [Airbus A350 MISC] .",
    "[Tenzing Norgay PER] and [Edmund Hillary PER] climbed [Mount Everest LOC] .",
]

tokenizer = AutoTokenizer.from_pretrained("dslim/bert-base-NER")
model = AutoModelForTokenClassification.from_pretrained("dslim/bert-base-NER")


def encode(sentence):
    words, tags = [], []
    for entity, kind, other in re.findall(r"\[(.+?) (\w+)\]|(\S+)", sentence):
        words += (entity or other).split()
        tags += [f"{'I' if i else 'B'}-{kind}" for i in range(len(entity.split()))] or ["O"]
    tokens = tokenizer(words, is_split_into_words=True)
    ids = tokens.word_ids()
    # Only a word's first piece has a label. The other pieces are skipped, and do not break a span.
    labels = [-100 if word in (None, ids[i - 1]) else model.config.label2id[tags[word]] for i, word in enumerate(ids)]
    return {**tokens, "labels": labels}


with tempfile.TemporaryDirectory() as output_directory:
    trainer = Trainer(
        model,
        TrainingArguments(output_directory, batch_eval_metrics=True, report_to="none", disable_tqdm=True),
        DataCollatorForTokenClassification(tokenizer),
        compute_metrics=compute_metrics(
            xpm.SpanCounts(model.config.id2label), ["f1", "f1_per_class", "accuracy"], task="token"
        ),
    )
    metrics = trainer.predict([encode(sentence) for sentence in SENTENCES]).metrics

print(*(f"{name}: {value:.3f}" for name, value in metrics.items() if "f1" in name or "accuracy" in name), sep="\n")
