"""Sharded JAX programs, and how our values, plans and compile times compare with XLA's."""
