"""Seeded id maps, and brute-force matchers that compare the pixel masks of every pair of objects."""

from fractions import Fraction

import numpy as np

VOID = 255


def make_id_maps(seed, shape=(3, 6, 8), max_id=5, run_length=3):
    """Return true and predicted ids. The objects are small, so many IoUs equal a threshold, and many conflict."""
    rng = np.random.default_rng(seed)

    def make_runs():
        return np.repeat(rng.integers(max_id + 1, size=np.prod(shape)), run_length)[: np.prod(shape)].reshape(shape)

    y_true = make_runs()
    y_pred = np.where(rng.random(shape) < rng.uniform(0.3, 0.9), y_true, make_runs())
    return y_true * 1000, np.append(0, rng.permutation(max_id) * 7 + 1)[y_pred]


def make_segments(seed, shape=(3, 6, 8)):
    """Return true and predicted segments of the classes 0 to 2 and `VOID`, and the crowd mask."""
    rng = np.random.default_rng(seed)
    true_ids = np.repeat(rng.integers(8, size=np.prod(shape) // 4), 4).reshape(shape)
    pred_ids = np.where(rng.random(shape) < 0.8, true_ids, rng.integers(9, size=shape))
    true_classes, pred_classes = np.array([[VOID, 0, 1, 1, 1, 2, 2, 1], [1, 0, 1, 1, 2, 2, 2, 1]])
    y_true = np.stack((true_classes[true_ids], true_ids), axis=-1)
    return y_true, np.stack((np.append(pred_classes, VOID)[pred_ids], pred_ids), axis=-1), true_ids == 7


def _get_object_masks(ids):
    return [ids == value for value in np.unique(ids[ids != 0])]


def _compute_iou(first_mask, second_mask):
    return Fraction(int((first_mask & second_mask).sum()), int((first_mask | second_mask).sum()))


def match_instances(y_true, y_pred, threshold):
    """Return (tp, fp, fn, IoU sum) of one image, from the best of all assignments. `threshold` is a fraction."""
    true_masks, pred_masks = _get_object_masks(y_true), _get_object_masks(y_pred)
    ious = [[_compute_iou(true, pred) for pred in pred_masks] for true in true_masks]

    def find_best_assignment(row, used_columns):
        if row == len(ious):
            return 0, 0
        options = [find_best_assignment(row + 1, used_columns)]
        for column, iou in enumerate(ious[row]):
            if iou >= threshold and column not in used_columns:
                match_count, iou_sum = find_best_assignment(row + 1, used_columns | {column})
                options.append((match_count + 1, iou_sum + iou))
        return max(options)

    tp, iou_sum = find_best_assignment(0, set())
    return tp, len(pred_masks) - tp, len(true_masks) - tp, float(iou_sum)


def compute_aggregated_jaccard(y_true, y_pred):
    pred_masks, intersection, union, used_indices = _get_object_masks(y_pred), 0, 0, set()
    for true in _get_object_masks(y_true):
        keys = [(_compute_iou(true, pred), (true & pred).sum()) for pred in pred_masks]
        if not keys or not max(keys)[0]:
            union += true.sum()
            continue
        index = keys.index(max(keys))
        intersection, union = intersection + keys[index][1], union + (true | pred_masks[index]).sum()
        used_indices.add(index)
    return intersection / (union + sum(pred.sum() for i, pred in enumerate(pred_masks) if i not in used_indices))


def match_segments(y_true, y_pred, crowd_mask, label):
    """Return (tp, fp, fn, IoU sum) of the class `label` in one image."""
    is_void, is_true, is_pred = y_true[..., 0] == VOID, y_true[..., 0] == label, y_pred[..., 0] == label
    true_masks = _get_object_masks((y_true[..., 1] + 1) * (is_true & ~crowd_mask))
    ious, fp = [], 0
    for pred in _get_object_masks((y_pred[..., 1] + 1) * is_pred):
        iou = max((_compute_iou(true, pred & ~is_void) for true in true_masks), default=0)
        if iou > Fraction(1, 2):
            ious.append(iou)
        else:
            fp += (pred & (is_void | (is_true & crowd_mask))).sum() / pred.sum() <= 0.5
    return len(ious), fp, len(true_masks) - len(ious), float(sum(ious))
