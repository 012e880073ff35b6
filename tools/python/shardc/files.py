"""Output files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]

MODEL_FILE = "model.mlir"
WEIGHTS_FILE = "weights.safetensors"
INDEX_FILE = "weights.safetensors.index.json"


@contextmanager
def staged(folder: PathLike) -> Iterator[Path]:
    """Yields an empty folder, whose files replace those of `folder` if the block succeeds."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".shardc-", dir=folder) as stage:
        yield Path(stage)
        for file in sorted(Path(stage).iterdir()):
            file.replace(Path(folder, file.name))
