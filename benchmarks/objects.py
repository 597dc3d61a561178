"""Instance matching against StarDist, and panoptic quality against torchmetrics and hotcoco."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import BenchmarkCase, TimedCall
from jobs import import_symbol

import xpmetrics as xpm

CLASS_COUNT, THING_COUNT, VOID = 133, 80, 255  # As in COCO.


def _draw_disks(ids, disk_count, radius_range, first_id=1):
    """Draw disks with consecutive ids at seeded positions on `ids`, and return it."""
    rng = np.random.default_rng(0)
    for disk_id, radius in enumerate(rng.integers(*radius_range, disk_count), first_id):
        row, column = rng.integers(np.array(ids.shape) - 2 * radius)
        rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        ids[row : row + 2 * radius + 1, column : column + 2 * radius + 1][rows**2 + columns**2 <= radius**2] = disk_id
    return ids


def make_instance_case(size, object_count, thresholds=(0.5,)):
    """Make a case that computes F1 from new counts, for an image of nuclei and its shifted copy."""
    y_true = _draw_disks(np.zeros((size, size), np.int32), object_count, (8, 16))
    y_pred = np.roll(y_true, (3, 3), (0, 1))
    tensors = [torch.tensor(ids[None]) for ids in (y_true, y_pred)]

    def make_xpmetrics_run(convert):
        inputs = list(map(convert, tensors))
        return TimedCall(lambda: xpm.InstanceCounts(thresholds).update(*inputs).f1(average=None))

    def make_stardist_run():
        match_objects = import_symbol("stardist.matching.matching")
        return TimedCall(lambda: np.array([result.f1 for result in match_objects(y_true, y_pred, thresholds)]))

    return BenchmarkCase(make_xpmetrics_run, {"StarDist": make_stardist_run}, tensors)


def make_panoptic_case(only_baseline=None, shape=(480, 640), stuff_count=5, object_count=25):
    """Make a case that computes the panoptic quality of one image. hotcoco's time includes decoding its PNG files."""
    bands = np.arange(shape[0])[:, None] * stuff_count // shape[0] + np.zeros(shape, np.int32)
    true_ids = _draw_disks(bands + 1, object_count, (10, 70), stuff_count + 1)
    id_maps = true_ids, np.roll(true_ids, (3, 3), (0, 1))
    class_by_id = np.r_[VOID, THING_COUNT + np.arange(stuff_count), np.arange(object_count) % 6]
    tensors = [torch.tensor(np.stack((class_by_id[ids], ids), axis=-1)[None], dtype=torch.int32) for ids in id_maps]

    def make_xpmetrics_run(convert):
        inputs = list(map(convert, tensors))
        counts = xpm.PanopticCounts(CLASS_COUNT, things=range(THING_COUNT), ignore_index=VOID)
        return TimedCall(lambda: counts.reset().update(*inputs).panoptic_quality())

    def make_torchmetrics_run():
        function = import_symbol("torchmetrics.functional.detection.panoptic_quality")
        things, stuff = set(range(THING_COUNT)), set(range(THING_COUNT, CLASS_COUNT))
        return TimedCall(partial(function, tensors[1], tensors[0], things, stuff))

    def make_hotcoco_run():
        evaluator_class, directory = import_symbol("hotcoco.panoptic.PanopticEval"), tempfile.TemporaryDirectory()
        datasets = [_write_coco_dataset(Path(directory.name, f"{i}.png"), id_maps[i], class_by_id) for i in range(2)]

        def compute_quality():
            evaluator = evaluator_class(*datasets, gt_folder=directory.name, pred_folder=directory.name)
            evaluator.evaluate()
            return evaluator.stats[0]

        return TimedCall(compute_quality)

    baselines = {"torchmetrics": make_torchmetrics_run, "hotcoco": make_hotcoco_run}
    return BenchmarkCase(
        make_xpmetrics_run, {n: b for n, b in baselines.items() if only_baseline in (None, n)}, tensors
    )


def _write_coco_dataset(path, ids, class_by_id):
    """Write `ids` to the PNG file `path`, and return its annotations in COCO's panoptic format."""
    import_symbol("PIL.Image.fromarray")(np.dstack((ids, 0 * ids, 0 * ids)).astype(np.uint8)).save(path)
    segments = [
        {"id": int(segment_id), "category_id": int(class_by_id[segment_id]), "area": int(area), "iscrowd": 0}
        for segment_id, area in zip(*np.unique_counts(ids), strict=True)
    ]
    return {
        "images": [{"id": 0, "file_name": path.name, "height": ids.shape[0], "width": ids.shape[1]}],
        "annotations": [{"image_id": 0, "file_name": path.name, "segments_info": segments}],
        "categories": [{"id": i, "name": str(i), "isthing": int(i < THING_COUNT)} for i in range(CLASS_COUNT)],
    }


HEADLINE_CASES = [
    ("instance matching, 512 x 512 with 125 objects", partial(make_instance_case, 512, 125), 15),
    ("same, 2048 x 2048 with 2,000", partial(make_instance_case, 2048, 2000), 30),
    ("same, at ten thresholds", partial(make_instance_case, 2048, 2000, [i / 20 for i in range(10, 20)]), 60),
    ("panoptic quality, 480 x 640 with 30 segments", make_panoptic_case, 2),
    ("same, against torchmetrics", partial(make_panoptic_case, "torchmetrics"), 500),
]
