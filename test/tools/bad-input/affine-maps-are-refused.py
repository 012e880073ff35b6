# RUN: %python %s | not shardc-opt --split-input-file 2>&1 | FileCheck %s

# MLIR's parser would run out of stack on these.
expression = "-" * 1_000_000 + "d0"

# CHECK: <stdin>:1:6: error: affine maps and sets are not supported
print(f"#m = affine_map<(d0) -> ({expression})>\n// -----")
# CHECK: <stdin>:3:6: error: affine maps and sets are not supported
print(f"#s = affine_set // a comment\n  <(d0) : ({expression} >= 0)>\n// -----")

# CHECK: func.func @affine_map(
print('func.func @affine_map() attributes {affine_set = "affine_map<"} { return } // affine_map<')
