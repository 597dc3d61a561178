"""Count the GPU operations of a call without a GPU, using CPU tensors and Triton's interpreter."""

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

import xpmetrics as xpm
from emulation.fake_backend import FakeCudaBackend, patch_backend_lookup

# On CUDA, these synchronize with the host to get a value or the shape of their result.
_SYNCHRONIZING_OPERATIONS = {
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "masked_select",
    "nonzero",
    "unique_consecutive",
}
# These read one entry of their first argument for each index.
_GATHER_OPERATIONS = {"gather", "index", "index_select", "nll_loss_forward", "take"}


@dataclass
class OperationCounts:
    operation_count: int = 0  # Non-view torch operations, Triton launches, and copies to or from the host.
    sync_count: int = 0
    accessed_bytes: int = 0  # Each operation adds the distinct bytes that it reads, and those that it writes.
    peak_allocated_bytes: int = 0


def _collect_tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def _count_distinct_bytes(tensor):
    return tensor.itemsize * int(
        np.prod([n for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride])
    )


class _OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operation_counts, self.allocated_bytes, self.is_paused = OperationCounts(), 0, False
        self.accesses = {"read": [], "written": []}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        name = operation.overloadpacket.__name__
        inputs = _collect_tensors(args, kwargs)
        outputs = _collect_tensors(result)
        if self.is_paused or operation.is_view or name == "_unsafe_view":
            return result
        read_sizes = list(map(_count_distinct_bytes, inputs))
        if name in _GATHER_OPERATIONS and inputs[1].dtype != torch.bool:
            read_sizes[0] = min(read_sizes[0], inputs[0].itemsize * max(inputs[1].numel(), outputs[0].numel()))
        self.operation_counts.operation_count += 1
        self.operation_counts.sync_count += name in _SYNCHRONIZING_OPERATIONS or (
            name == "index" and inputs[1].dtype == torch.bool
        )
        if "empty" not in name:
            self.operation_counts.accessed_bytes += sum(read_sizes) * ("_like" not in name) + sum(
                map(_count_distinct_bytes, outputs)
            )
        input_addresses = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        for storage in (tensor.untyped_storage() for tensor in outputs):
            if storage.data_ptr() not in input_addresses:
                self.track_allocation(storage.nbytes())
                weakref.finalize(storage, self.track_allocation, -storage.nbytes())
        return result

    def track_allocation(self, size):
        self.allocated_bytes += size
        self.operation_counts.peak_allocated_bytes = max(
            self.operation_counts.peak_allocated_bytes, self.allocated_bytes
        )

    def wrap_as_single_operation(self, function, count_bytes, is_synchronizing=False):
        """Wrap `function` so that it counts as one operation that accesses `count_bytes(result)` bytes."""

        def call_and_count(*arguments, **options):
            self.is_paused = True
            try:
                result = function(*arguments, **options)
            finally:
                self.is_paused = False
            self.operation_counts.operation_count += 1
            self.operation_counts.sync_count += is_synchronizing
            self.operation_counts.accessed_bytes += count_bytes(result)
            return result

        return call_and_count

    def wrap_memory_instruction(self, method, mask_index, *access_types, pointers_index=0):
        """Wrap the interpreter's memory instruction `method` to record the addresses that it accesses."""

        def call_and_record(builder, *arguments):
            pointers, mask = arguments[pointers_index], arguments[mask_index]
            itemsize = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            for access_type in access_types:
                self.accesses[access_type].append((pointers.data[mask.data.astype(bool)].ravel(), itemsize))
            return method(builder, *arguments)

        return call_and_record

    def count_launch_bytes(self, _):
        total = 0
        for accesses in self.accesses.values():
            for itemsize in {itemsize for _, itemsize in accesses}:
                total += (
                    itemsize
                    * np.unique(
                        np.concatenate(
                            [addresses for addresses, access_itemsize in accesses if access_itemsize == itemsize]
                        )
                    ).size
                )
            accesses.clear()
        return total


@contextlib.contextmanager
def emulate_gpu():
    """Treat CPU tensors as GPU tensors, and yield a function that returns the `OperationCounts` of a call."""
    backend = FakeCudaBackend(triton=True)

    def count_operations(call):
        counter, builder, kernel = _OperationCounter(), interpreter.InterpreterBuilder, interpreter.InterpretedFunction
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernel, "run", counter.wrap_as_single_operation(kernel.run, counter.count_launch_bytes))
            patch.setattr(
                builder, "create_masked_load", counter.wrap_memory_instruction(builder.create_masked_load, 1, "read")
            )
            patch.setattr(
                builder,
                "create_masked_store",
                counter.wrap_memory_instruction(builder.create_masked_store, 2, "written"),
            )
            atomic = counter.wrap_memory_instruction(builder.create_atomic_rmw, 3, "read", "written", pointers_index=1)
            patch.setattr(builder, "create_atomic_rmw", atomic)
            # Conversion between CPU tensors and NumPy makes no copy, so torch's dispatcher does not report it.
            patch.setattr(
                backend,
                "to_numpy",
                counter.wrap_as_single_operation(backend.to_numpy, lambda array: array.nbytes, is_synchronizing=True),
            )
            patch.setattr(
                backend,
                "_upload_array",
                counter.wrap_as_single_operation(backend._upload_array, lambda array: array.nbytes),
            )
            with counter:
                call()
        return counter.operation_counts

    with xpm.use_tier("triton"), patch_backend_lookup(torch.Tensor, backend):
        yield count_operations


class SampleData:
    """Seeded labels and probabilities, for ten classes and for two."""

    class_count = 10

    def __init__(self, row_count):
        generator = torch.Generator().manual_seed(0)
        self.y_true = torch.arange(row_count)[torch.randperm(row_count, generator=generator)] % self.class_count
        logits = (
            torch.randn(row_count, self.class_count, generator=generator) + torch.eye(self.class_count)[self.y_true]
        )
        self.proba, self.y_pred = logits.softmax(1), logits.argmax(1)
        self.binary_y_true, self.binary_score = (self.y_true == 0).long(), self.proba[:, 0].contiguous()
        self.indicators = torch.eye(self.class_count, dtype=torch.int64)[self.y_true]
        self.counts = xpm.ConfusionMatrix(self.class_count).update(self.y_true, self.y_pred)
        self.binary_score_counts = xpm.ScoreCounts(2).update(self.binary_y_true[:5000], proba=self.binary_score[:5000])
        self.score_counts = xpm.ScoreCounts(self.class_count).update(self.y_true[:50], proba=self.proba[:50])
        self.ranking_counts = xpm.RankingCounts(3).update(self.indicators[:2], scores=self.proba[:2])
        self.masks = torch.zeros(2, 16, 16, dtype=torch.int64)
        self.small_logits = torch.randn(2, self.class_count, 4, 4, generator=generator)
        self.resizing_counts = xpm.ConfusionMatrix(self.class_count, class_axis=1, resize="bilinear")
        self.resizing_counts.update(self.masks, logits=self.small_logits)


class BudgetedCall(NamedTuple):
    max_operation_count: int
    run: Callable[[SampleData], object]
    max_sync_count: int = 3


BUDGETED_CALLS = {
    "counts.f1, macro": BudgetedCall(4, lambda p: p.counts.f1(average="macro")),
    "counts.report": BudgetedCall(4, lambda p: p.counts.report()),
    "counts.scalars": BudgetedCall(
        4, lambda p: p.counts.scalars(["accuracy", "precision_macro", "recall_macro", "f1_macro"])
    ),
    "f1_score, macro": BudgetedCall(8, lambda p: xpm.f1_score(p.y_true, p.y_pred, average="macro")),
    "confusion_matrix, normalized": BudgetedCall(
        8, lambda p: xpm.confusion_matrix(p.y_true, p.y_pred, normalize="true")
    ),
    "roc_auc_score": BudgetedCall(5, lambda p: xpm.roc_auc_score(p.binary_y_true, p.binary_score), max_sync_count=1),
    "average_precision_score": BudgetedCall(12, lambda p: xpm.average_precision_score(p.binary_y_true, p.binary_score)),
    "roc_auc_score, one-vs-rest": BudgetedCall(12, lambda p: xpm.roc_auc_score(p.y_true, p.proba, multi_class="ovr")),
    "log_loss": BudgetedCall(8, lambda p: xpm.log_loss(p.y_true, p.proba)),
    "top_k_accuracy_score": BudgetedCall(8, lambda p: xpm.top_k_accuracy_score(p.y_true, p.proba, k=3)),
    "brier_score_loss": BudgetedCall(10, lambda p: xpm.brier_score_loss(p.binary_y_true, p.binary_score)),
    "hinge_loss": BudgetedCall(8, lambda p: xpm.hinge_loss(p.y_true, p.proba)),
    "label_ranking_loss": BudgetedCall(12, lambda p: xpm.label_ranking_loss(p.indicators, p.proba)),
    "roc_curve": BudgetedCall(
        28, lambda p: xpm.roc_curve(p.binary_y_true, p.binary_score, drop_intermediate=False), max_sync_count=4
    ),
    "ScoreCounts.best_threshold": BudgetedCall(
        16, lambda p: p.binary_score_counts.best_threshold("f1").value, max_sync_count=5
    ),
    "update with resize": BudgetedCall(
        1, lambda p: p.resizing_counts.update(p.masks, logits=p.small_logits), max_sync_count=0
    ),
    "RankingCounts.update": BudgetedCall(
        1, lambda p: p.ranking_counts.update(p.indicators, scores=p.proba), max_sync_count=0
    ),
    "exact ScoreCounts.update": BudgetedCall(
        3, lambda p: p.score_counts.update(p.y_true, proba=p.proba), max_sync_count=0
    ),
}
