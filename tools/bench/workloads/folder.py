"""What a workload's preparation leaves for its contenders."""

import json
from pathlib import Path
from typing import Any

import numpy as np


def save(folder: Path, inputs: list[Any], **facts: Any) -> None:
    np.savez(folder / "inputs.npz", *inputs)
    (folder / "facts.json").write_text(json.dumps(facts))


def inputs(folder: Path) -> list[np.ndarray]:
    with np.load(folder / "inputs.npz") as arrays:
        return list(arrays.values())


def facts(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "facts.json").read_text()))
