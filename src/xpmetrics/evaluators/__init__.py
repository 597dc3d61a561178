"""Evaluate metrics from tables of counts: select the classes, apply the formulas, and flag undefined values."""
