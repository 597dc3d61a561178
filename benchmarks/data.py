"""Seeded inputs, as tensors on torch's default device."""

import torch


def make_labels(shape, class_count, pattern="uniform"):
    """Return `y_true` and `y_pred`. Every `pattern` except "uniform" has about 90% accuracy, like a real classifier."""
    torch.manual_seed(0)
    shape = (shape,) if isinstance(shape, int) else shape
    y_true, noise = torch.randint(class_count, shape), torch.randint(class_count, shape)
    if pattern == "uniform":
        return y_true, noise
    if pattern == "skewed":
        y_true = (torch.rand(shape) ** 6 * class_count).long()
    elif pattern == "sorted":
        y_true = y_true.sort().values
    elif pattern == "runs":
        flat = y_true.view(-1)
        y_true = flat[: flat.numel() // 200 + 1].repeat_interleave(200)[: flat.numel()].view(shape)
    return y_true, torch.where(torch.rand(shape) < 0.9, y_true, noise)


def make_logits(shape, dtype=torch.float32, pattern="uniform"):
    """Return `y_true` and logits with the classes on axis 1. The maximum logit of each row is unique."""
    y_true, y_pred = make_labels((shape[0], *shape[2:]), shape[1], pattern)
    return y_true, torch.empty(shape, dtype=dtype).uniform_(-4, 4).scatter_(1, y_pred.unsqueeze(1), 5)


def make_binary_scores(shape, dtype=torch.float32, positive_fraction=0.5):
    torch.manual_seed(0)
    shape = (shape,) if isinstance(shape, int) else shape
    y_true = (torch.rand(shape) < positive_fraction).long()
    return y_true, (torch.randn(shape) + y_true - 0.5).sigmoid().to(dtype)


def make_class_scores(row_count, class_count):
    y_true, scores = make_logits((row_count, class_count), pattern="accurate")
    return y_true, (scores + torch.randn(row_count, class_count)).softmax(1)
