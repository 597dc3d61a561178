"""The perplexity of a real model by four routes, each checked against the loss that Transformers returns."""

import math
import tempfile

import torch
import torch.distributed as dist

import xpmetrics as xpm

MODEL_NAME = "distilbert/distilgpt2"
TEXTS = ["The capital of France is Paris, and the capital of Italy is Rome.", "One, two, three, four, five, six."]


def count_shard(rank, store_path, tokens, labels, logits, result_queue):
    dist.init_process_group("gloo", f"file://{store_path}", rank=rank, world_size=2)
    tokens.update(labels, logits=logits.tensor_split(2, dim=-1)[rank], vocab_group=dist.group.WORLD)
    total = xpm.distributed.all_reduce(tokens)
    if rank == 0:
        result_queue.put(total.state_dict())
    dist.destroy_process_group()


def count_on_two_processes(tokens, labels, logits):
    result_queue = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(count_shard, (f"{directory}/store", tokens, labels, logits, result_queue), nprocs=2)
    return tokens.load_state_dict(result_queue.get())


@torch.no_grad()
def main():
    # The spawned processes import this module too, and do not need Transformers.
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL_NAME), AutoModelForCausalLM.from_pretrained(MODEL_NAME)
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    outputs = model(**inputs, labels=labels, output_hidden_states=True)

    # The output at each position predicts the next label.
    labels, logits, hidden_states = labels[:, 1:], outputs.logits[:, :-1], outputs.hidden_states[-1][:, :-1]
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    # A byte-level BPE token has one character per byte.
    lengths = [len(token) for token in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]
    tokens = xpm.TopKCounts(len(tokenizer), ignore_index=-100, class_axis=-1, max_k=5, token_byte_lengths=lengths)
    routes = {
        "logits": tokens.empty().update(labels, logits=logits),
        "hidden states": tokens.empty().update_from_hidden_states(labels, hidden_states, model.lm_head.weight),
        "losses": tokens.empty().update_from_losses(labels, losses, logits.argmax(-1)),
        "shards": count_on_two_processes(tokens.empty(), labels, logits),
    }
    print("Transformers", outputs.loss.exp().item())
    for route, counts in routes.items():
        values = counts.scalars(["perplexity", "bits_per_byte", "accuracy"])
        print(route, values)
        assert math.isclose(values["perplexity"], outputs.loss.exp(), rel_tol=1e-4)


if __name__ == "__main__":
    main()
