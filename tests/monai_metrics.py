"""MONAI's metrics. Spawned ranks do not run conftest.py, so this module applies the patches that MONAI requires."""

import torch
from optional_packages import import_optional

# MONAI imports two decorators that torch has removed. With no-op replacements, its code runs without TorchScript.
for decorator in ("script", "interface"):
    vars(torch.jit).setdefault(decorator, lambda decorated: decorated)

DiceMetric = import_optional("monai.metrics").DiceMetric
MeanIoU = import_optional("monai.metrics").MeanIoU
