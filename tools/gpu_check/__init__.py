"""Tests and times the CUDA back end on a GPU machine that has no compiler. See docs/cuda.md."""
