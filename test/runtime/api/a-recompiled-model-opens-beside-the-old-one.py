# UNSUPPORTED: sanitize
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: shardc compile %S/../Inputs/accumulate.mlir -o model.so
# RUN: shardc compile %S/../Inputs/accumulate.mlir --mesh x=4 -o newer.so
# RUN: %python %s %build/lib/libshardc-runtime.so

import ctypes
import sys
from pathlib import Path

runtime = ctypes.CDLL(sys.argv[1])


def bytes_of_first_rank():
    library = ctypes.c_void_p()
    assert not runtime.shardc_library_open(b"model.so", ctypes.byref(library))
    return runtime.shardc_library_parameter_bytes(library, 0)


assert bytes_of_first_rank() == bytes_of_first_rank() == 48
Path("newer.so").replace("model.so")
assert bytes_of_first_rank() == 24
