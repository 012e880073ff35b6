# UNSUPPORTED: sanitize
# RUN: rm -rf %t && mkdir %t && cd %t && cp %S/Inputs/version-1/floats* .
# RUN: shardc-opt floats.mlirbc -o printed-again.mlir && %python %s

# The first release's shardc-opt wrote one program in its three forms. It prints some f32 numbers
# in hexadecimal, such as an epsilon of 2^24 and a scale of -1234567.

import numpy as np
import shardc

x = np.float32([[1, 2, 3, 4], [2, 3, 5, 7]]) / 2048
scores = np.where(np.tri(2), -1234567 * x @ x.T, -np.inf)
weights = np.exp(scores - scores.max(1, keepdims=True))
squares = (x * x).mean(1, keepdims=True)
wanted = {
    "small": x / np.sqrt(squares + 1e-5),
    "large": x / np.sqrt(squares + 2**24),
    "mixed": weights / weights.sum(1, keepdims=True) @ x,
}
for file in ("floats.mlir", "floats-generic.mlir", "floats.mlirbc", "printed-again.mlir"):
    got = shardc.load(shardc.compile(file))(x)
    for name, value in wanted.items():
        np.testing.assert_allclose(got[name], value, 1e-5, err_msg=f"{name} of {file}")
