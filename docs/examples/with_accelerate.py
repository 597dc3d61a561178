"""Exact epoch metrics with Accelerate. Run it with `python`, or `torchrun --nproc-per-node 2`."""

import torch
from accelerate import Accelerator
from digit_data import make_model, train, validation
from torch.utils.data import DataLoader

import xpmetrics as xpm

accelerator = Accelerator(cpu=True)
model = make_model()
model, optimizer, train_loader, loader = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters(), lr=0.01),
    DataLoader(train, 32, shuffle=True),
    DataLoader(validation, 32),
)

for _ in range(3):
    for images, digits in train_loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), digits))
        optimizer.step()

counts = xpm.ConfusionMatrix(10)
with torch.inference_mode():
    # The masks take the place of `gather_for_metrics`, so no logits travel between the processes.
    for (images, digits), mask in zip(loader, xpm.distributed.batch_masks(loader), strict=True):
        counts.update(digits, logits=model(images), mask=mask)
total = xpm.distributed.all_reduce(counts)
accelerator.print(int(total.total_weight), "samples:", total.scalars(["accuracy", "f1_macro"], "val/"))
accelerator.end_training()
