"""Kernel values: the only code that tells dense, sparse, precomputed and callable apart."""
