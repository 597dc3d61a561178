"""Count inside a compiled evaluation step, with no break in its graph."""

import torch
from digit_data import make_model, train, validation
from torch.utils.data import DataLoader

import xpmetrics as xpm

model = make_model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for images, digits in DataLoader(train, 16, shuffle=True):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), digits).backward()
    optimizer.step()

counts = xpm.ConfusionMatrix(10)


@torch.compile(fullgraph=True)
def evaluate(images, digits):
    counts.update(digits, logits=model(images))


with torch.inference_mode():
    for batch in DataLoader(validation, 401):
        evaluate(*batch)
print(counts.scalars(["f1_macro", "accuracy"]))
