"""Reads StableHLO in any of its forms, and prints the generic one."""

from pathlib import Path
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from ..errors import Error

BYTECODE_MAGIC = b"ML\xefR"


def generic_form(module: Any) -> str:
    return module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


def convert(path: Path) -> str:
    data = path.read_bytes()
    with mlir.make_ir_context() as context:
        try:
            if not data.startswith(BYTECODE_MAGIC):
                text = data.decode("utf-8-sig")
                return generic_form(ir.Operation.parse(text, source_name=str(path)))
            # This also reads plain bytecode, and upgrades the ops of older versions.
            return generic_form(stablehlo.deserialize_portable_artifact(context, data))
        except (ir.MLIRError, ValueError) as error:
            raise Error(f"{path} is not StableHLO text or bytecode: {error}") from error
