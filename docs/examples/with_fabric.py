"""Exact epoch metrics with Lightning Fabric. Run it with `python`, or `torchrun --nproc-per-node 2`."""

import os

import torch
from digit_data import make_model, train, validation
from lightning import Fabric
from torch.utils.data import DataLoader

import xpmetrics as xpm

fabric = Fabric(accelerator="cpu", devices=int(os.getenv("WORLD_SIZE", "1")))
fabric.launch()
model = make_model()
model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), lr=0.01))
train_loader, loader = fabric.setup_dataloaders(DataLoader(train, 32, shuffle=True), DataLoader(validation, 32))

for _ in range(3):
    for images, digits in train_loader:
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.cross_entropy(model(images), digits))
        optimizer.step()

counts = xpm.ConfusionMatrix(10)
with torch.inference_mode():
    # The masks leave out the samples that Fabric's sampler repeats to even out the processes.
    for (images, digits), mask in zip(loader, xpm.distributed.batch_masks(loader), strict=True):
        counts.update(digits, logits=model(images), mask=mask)
total = xpm.distributed.all_reduce(counts)
fabric.print(int(total.total_weight), "samples:", total.scalars(["accuracy", "f1_macro"], "val/"))
