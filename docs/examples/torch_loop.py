"""Exact epoch metrics in a plain torch loop. Run it with `python`, or `torchrun --nproc-per-node 2`."""

import os

import torch
from digit_data import make_model, train, validation
from torch.utils.data import DataLoader, DistributedSampler

import xpmetrics as xpm

rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
model = make_model()
if ranks > 1:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
train_loader, loader = (
    DataLoader(part, 32, sampler=DistributedSampler(part, ranks, rank)) for part in (train, validation)
)

counts = xpm.ConfusionMatrix(10)
for epoch in range(3):
    train_loader.sampler.set_epoch(epoch)
    for images, digits in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), digits).backward()
        optimizer.step()

    counts.reset()
    with torch.inference_mode():
        # The masks leave out the samples that the sampler repeats to even out the ranks.
        for (images, digits), mask in zip(loader, xpm.distributed.batch_masks(loader), strict=True):
            counts.update(digits, logits=model(images), mask=mask)
    total = xpm.distributed.all_reduce(counts)
    if rank == 0:
        print(int(total.total_weight), "samples:", total.scalars(["accuracy", "f1_macro"], "val/"))

if ranks > 1:
    torch.distributed.destroy_process_group()
