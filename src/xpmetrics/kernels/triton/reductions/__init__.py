"""Fused reductions over a whole data set, for one-shot functions and exact scores.

Each program stores a partial result, and those are added in a fixed order, so no sum depends on atomics.
"""
