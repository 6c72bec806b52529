"""Hypothesis strategies for kernels that are free of undefined behaviour by construction."""
