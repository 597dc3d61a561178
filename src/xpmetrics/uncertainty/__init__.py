"""Confidence intervals, and tests of one model against another."""
