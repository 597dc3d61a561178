"""Score the detection of synthetic cells, pooled and per image, with an interval that resamples the images."""

import numpy as np

import xpmetrics as xpm

rng = np.random.default_rng(0)


def draw_cells(centers, radii, size):
    """Return an id map in which cell i is the disk around `centers[i]`."""
    rows, columns = np.ogrid[:size, :size]
    ids = np.zeros((size, size), np.int32)
    for index, ((row, column), radius) in enumerate(zip(centers, radii, strict=True)):
        ids[(rows - row) ** 2 + (columns - column) ** 2 <= radius**2] = index + 1
    return ids


def make_image_pair():
    """Return a true map of random size, and a prediction that shifts its cells and misses some."""
    size, cell_count = rng.integers(96, 160), rng.integers(5, 20)
    centers, radii = rng.uniform(0, size, (cell_count, 2)), rng.uniform(5, 9, cell_count)
    is_detected, shifted_centers = rng.random(cell_count) < 0.95, centers + rng.normal(0, 1, centers.shape)
    return draw_cells(centers, radii, size), draw_cells(shifted_centers[is_detected], radii[is_detected], size)


counts = xpm.InstanceCounts(iou_threshold=[0.5, 0.75], groups="per_row")
for _ in range(10):
    true_maps, predicted_maps = zip(*(make_image_pair() for _ in range(4)), strict=True)
    counts.update(true_maps, predicted_maps)

print(counts.scalars(["f1_at_0.5", "f1_at_0.75", "panoptic_quality_at_0.5"]))
print(f"mean AJI per image: {counts.group_mean('aggregated_jaccard_index'):.3f}")
print("worst image:", counts.worst_group("f1"))
interval = xpm.bootstrap(counts, "jaccard_at_0.5", rng=0)
print(f"detection accuracy: {interval.estimate:.3f}, 95% interval {interval.low:.3f} to {interval.high:.3f}")
