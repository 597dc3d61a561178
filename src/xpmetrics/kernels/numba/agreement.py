"""Compare labels without counting them by class."""

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import load_element, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_kernel


@compile_kernel
def count_errors(y_true: Array, y_pred: Array) -> tuple[int, int, bool]:
    """Return the wrong row count, the wrong label count and whether all labels are 0 or 1, for contiguous integers."""
    true_ptr, pred_ptr, column_count = offset_pointer(y_true, 0), offset_pointer(y_pred, 0), y_true.size // len(y_true)
    wrong_label_count, is_binary = 0, True
    for i in range(y_true.size):
        true_label, pred_label = load_element(true_ptr, i), load_element(pred_ptr, i)
        wrong_label_count += true_label != pred_label
        is_binary &= (true_label >= 0) & (true_label <= 1) & (pred_label >= 0) & (pred_label <= 1)
    if column_count == 1:
        return wrong_label_count, wrong_label_count, is_binary
    wrong_row_count = 0
    for start in range(0, y_true.size, column_count):
        has_error = False
        for i in range(start, start + column_count):
            has_error |= load_element(true_ptr, i) != load_element(pred_ptr, i)
        wrong_row_count += has_error
    return wrong_row_count, wrong_label_count, is_binary
