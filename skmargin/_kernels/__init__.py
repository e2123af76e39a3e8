"""Kernel values: all that knows dense, sparse, precomputed and callable apart."""
