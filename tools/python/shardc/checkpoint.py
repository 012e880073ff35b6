"""An export's weights: its own file, and links to a checkpoint that the ranks read in place."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from . import files
from .errors import Error

LINK_NAME = "checkpoint-{}.safetensors"
# Within a folder, in the order of transformers.
PREFERRED = ("model.safetensors", "*.safetensors.index.json", "*.safetensors")


@dataclass(frozen=True)
class Saved:
    file: Path
    shape: tuple[int, ...]


def contents(path: Path) -> dict[str, Saved]:
    """`path` is a safetensors file, an index of several, or a folder with either."""
    if path.is_dir():
        found = next(filter(None, (list(path.glob(pattern)) for pattern in PREFERRED)), [])
        if len(found) != 1:
            raise Error(f"{path}: expected one safetensors file or one index, found {len(found)}")
        path = found[0]
    saved = {}
    try:
        names = [path.name]
        if path.suffix == ".json":
            names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        for file in ((path.parent / name).resolve() for name in names):
            with safe_open(file, "numpy") as tensors:
                for key in list(tensors.keys()):
                    saved[key] = Saved(file, tuple(tensors.get_slice(key).get_shape()))
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"{path}: not a readable checkpoint: {error}") from error
    return saved


def write_export(
    folder: Path,
    text: str,
    values: dict[str, Any],
    save_file: Callable[[dict[str, Any], Path], None],
    linked: Mapping[str, Path],
) -> None:
    """Replaces the export in `folder` by a model's `text` and its weights.

    `values` are saved, by the `save_file` of their framework. `linked` tensors stay in their files.
    """
    stale = _index_files(folder)
    with files.staged(folder) as stage:
        (stage / files.MODEL_FILE).write_text(text, encoding="utf-8")
        try:
            save_file(values, stage / files.WEIGHTS_FILE)
        except SafetensorError as error:
            raise Error(f"cannot write {folder / files.WEIGHTS_FILE}: {error}") from error
        if linked:
            _write_index(stage, {**dict.fromkeys(values), **linked})
        written = {folder.resolve() / file.name for file in stage.iterdir()}
        if lost := written.intersection(linked.values()):
            raise Error(f"the export would overwrite its checkpoint {min(lost)}")
    for file in stale:
        if folder.resolve() / file.name not in written:
            file.unlink()


def _write_index(folder: Path, places: Mapping[str, Path | None]) -> None:
    """Lists each tensor's file: a link to the checkpoint's, or for None the weights file."""
    names: dict[Path | None, str] = {None: files.WEIGHTS_FILE}
    for number, file in enumerate(sorted(set(filter(None, places.values())))):
        names[file] = LINK_NAME.format(number)
        (folder / names[file]).symlink_to(file)
    weight_map = {tensor: names[file] for tensor, file in places.items()}
    (folder / files.INDEX_FILE).write_text(json.dumps({"weight_map": weight_map}, indent=2))


def _index_files(folder: Path) -> list[Path]:
    """What `_write_index` has left in a folder."""
    links = filter(Path.is_symlink, folder.glob(LINK_NAME.format("*")))
    return [*folder.glob(files.INDEX_FILE), *links]
