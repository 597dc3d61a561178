"""On a GPU each operation is a launch, so the latency of a call on small data depends on its operation count."""

import pytest
import torch
from backends import interpreter_only
from emulation.operation_counter import BUDGETED_CALLS, OperationCounts, SampleData, emulate_gpu

pytestmark = [interpreter_only, pytest.mark.slow]


@pytest.mark.parametrize("name", BUDGETED_CALLS)
def test_call_does_not_exceed_operation_and_sync_limits(name):
    with emulate_gpu() as count_operations:
        sample_data = SampleData(100)
        operation_counts = count_operations(lambda: BUDGETED_CALLS[name].run(sample_data))
    assert 0 < operation_counts.operation_count <= BUDGETED_CALLS[name].max_operation_count
    assert operation_counts.sync_count <= BUDGETED_CALLS[name].max_sync_count


def test_operation_counter_matches_manual_calculation():
    values = torch.ones(10)
    with emulate_gpu() as count_operations:
        operation_counts = count_operations(lambda: (values[:5] + values[5:]).sum().item())
    assert operation_counts == OperationCounts(
        operation_count=3, sync_count=1, accessed_bytes=(40 + 20) + (20 + 4) + 4, peak_allocated_bytes=20 + 4
    )
