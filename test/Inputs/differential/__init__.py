"""Runs spmd programs on a mesh and on one rank, and compares both with a float64 reference.

program     programs as Python objects, and their MLIR text
reference   what each op computes
interpret   a program's expected results, and how far rounding may move them
harness     compiles and runs a batch of programs, and lists what went wrong
xla         another engine for the harness; `shares` cuts tensors into its ranks' shares
cases       programs written by hand
generate    random programs, built from `makers` and `idioms`
shardings   random shardings, and lists of all shardings
shrink      reduces a failing program
"""
