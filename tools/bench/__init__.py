"""Compares shardc with JAX and PyTorch: `./dev bench --help`."""
