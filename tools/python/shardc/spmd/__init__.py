"""Builds and prints `spmd` IR. Nothing here knows a framework."""
