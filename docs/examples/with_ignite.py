"""Epoch metrics on an Ignite evaluator."""

import torch
from digit_data import make_model, train, validation
from ignite.engine import create_supervised_evaluator, create_supervised_trainer
from torch.utils.data import DataLoader

import xpmetrics as xpm
from xpmetrics.integrations.ignite import attach

model = make_model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
trainer = create_supervised_trainer(model, optimizer, torch.nn.CrossEntropyLoss())
trainer.run(DataLoader(train, 32, shuffle=True), max_epochs=3)

evaluator = create_supervised_evaluator(model)
attach(
    evaluator,
    [xpm.ConfusionMatrix(10), xpm.TopKCounts(10)],
    ["accuracy", "f1_macro", "top_3_accuracy"],
    predictions="logits",
)
print(evaluator.run(DataLoader(validation, 32)).metrics)
