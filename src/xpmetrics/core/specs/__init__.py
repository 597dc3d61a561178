"""One module for each kind of counts: its state type, update, merge, validation and resampler."""
