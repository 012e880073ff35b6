"""Reads StableHLO in any of its forms, prints the generic one, and names its tensors."""

import re
from pathlib import Path
from typing import Any

from jax.extend import source_info_util
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from .. import files, rules
from ..errors import Error

# Source lines in messages and plans are the user's, not this package's.
source_info_util.register_exclusion(str(Path(files.__file__).parent))

BYTECODE_MAGIC = b"ML\xefR"


def dotted(path: str) -> str:
    """`params['layers'][0].q` as `params.layers.0.q`."""
    keys = r"\['(.*?)'\]|\[<flat index (\d+)>\]|\[(.*?)\]"
    return re.sub(keys, lambda key: f".{key[key.lastindex or 0]}", path)


def result_name(path: str, index: int) -> str:
    """`result[1]['embed']` as `result1.embed`, and `result['loss']` as `loss`."""
    name = dotted(path).removeprefix("result").removeprefix(".") or str(index)
    return f"result{name}" if name[0].isdecimal() else name


def attach_rules(module: Any) -> None:
    """Gives the importer the rules that are registered for the targets of custom calls."""
    if registered := rules.of_custom_calls():
        entries = {target: ir.StringAttr.get(rule) for target, rule in registered.items()}
        module.operation.attributes["spmd.rules"] = ir.DictAttr.get(entries)


def generic_form(module: Any) -> str:
    return module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


def _parse(text: str, path: Path) -> Any:
    try:
        return ir.Operation.parse(text, source_name=str(path))
    except ir.MLIRError as error:
        if "single top-level operation" not in str(error):
            raise
    return ir.Module.parseFile(str(path))  # It puts a module around the meshes and functions.


def convert(path: Path) -> str:
    data = path.read_bytes()
    with mlir.make_ir_context() as context:
        try:
            if not data.startswith(BYTECODE_MAGIC):
                return generic_form(_parse(data.decode("utf-8-sig"), path))
            # This also reads plain bytecode, and upgrades the ops of older versions.
            return generic_form(stablehlo.deserialize_portable_artifact(context, data))
        except (ir.MLIRError, ValueError) as error:
            raise Error(f"{path} is not StableHLO text or bytecode: {error}") from error
