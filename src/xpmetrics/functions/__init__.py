"""Metrics as stateless functions with scikit-learn's signatures. Each counts its data and computes one result."""
