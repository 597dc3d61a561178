"""Adapters for training frameworks. Each adapter imports its framework on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xpmetrics.integrations import flax as flax
    from xpmetrics.integrations import ignite as ignite
    from xpmetrics.integrations import keras as keras
    from xpmetrics.integrations import lightning as lightning
    from xpmetrics.integrations import torchmetrics as torchmetrics
    from xpmetrics.integrations import transformers as transformers
else:  # A module-level __getattr__ would make type checkers accept every misspelled attribute.

    def __getattr__(name: str) -> ModuleType:
        if name in ("flax", "ignite", "keras", "lightning", "torchmetrics", "transformers"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
