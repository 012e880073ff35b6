"""Calls compiled libraries through the C runtime."""
