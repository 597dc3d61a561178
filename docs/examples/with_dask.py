"""Score labels that are never all in memory."""

import dask.array as da

import xpmetrics as xpm

rng = da.random.default_rng(0)
truth, guess = (rng.integers(5, size=20_000_000, chunks=2_000_000) for _ in range(2))
pred = da.where(rng.random(truth.shape, chunks=truth.chunks) < 0.9, truth, guess)

counts = xpm.ConfusionMatrix.from_predictions(truth, pred)  # One pass, for any number of metrics.
print(counts.scalars(["accuracy", "f1_macro", "mcc"]))
