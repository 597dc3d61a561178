"""The counts classes: mutable wrappers around a `Spec` and a `State` of `xpmetrics.core`."""
