"""Pure array API formulas over trailing axes. Leading axes index groups, thresholds or resamples."""
