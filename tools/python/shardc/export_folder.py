"""Writes an export: a model, its weights, and links to a checkpoint that the ranks read in place.

The model and its weights carry one identifier, PROGRAM-WEIGHTS, by which the runtime tells whether
a library and a file belong together. docs/manifest.md describes the files.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from . import checkpoint, files
from .checkpoint import Saved
from .errors import Error

# A front end gives its module this attribute, with a blank that `write_export` fills in.
ID_ATTRIBUTE = "spmd.export"
BLANK_ID = "?" * 16 + "-" + "?" * 16

ID_KEY = "shardc.export"
LINK_NAME = "checkpoint-{}.safetensors"
# A program's identifier ignores source lines, and which state happens to be all zeros.
INCIDENTAL = re.compile(r'^#loc.*\n|#loc\d*|, spmd\.state = "\w+"', re.MULTILINE)


def write_export(
    folder: Path,
    text: str,
    values: dict[str, Any],
    save_file: Callable[[dict[str, Any], Path, dict[str, str]], None],
    linked: Mapping[str, Saved],
) -> None:
    """Replaces the export in `folder` by a model's `text` and its weights.

    `values` are saved, by the `save_file` of their framework. `linked` tensors stay in their files.
    """
    stale, program = _index_files(folder), _digest(INCIDENTAL.sub("", text))
    replaced = [other for other in _programs_so_far(folder) if other != program]
    with files.staged(folder) as stage:
        weights = stage / files.WEIGHTS_FILE
        try:
            save_file(values, weights, {ID_KEY: " ".join([BLANK_ID, *replaced])})
        except SafetensorError as error:
            raise Error(f"cannot write {folder / files.WEIGHTS_FILE}: {error}") from error
        index = _link(stage, list(values), linked)
        own = checkpoint.checksums(checkpoint.contents(weights))
        checksums = own | index["metadata"][checkpoint.CHECKSUMS_KEY]
        export_id = f"{program}-{_digest(json.dumps(checksums, sort_keys=True))}"
        _fill_in(weights, export_id)
        text = text.replace(BLANK_ID, export_id, 1)
        (stage / files.MODEL_FILE).write_text(text, encoding="utf-8")
        if linked:
            index["metadata"][ID_KEY] = " ".join([export_id, *replaced])
            (stage / files.INDEX_FILE).write_text(json.dumps(index, indent=2))
        written = {folder.resolve() / file.name for file in stage.iterdir()}
        if lost := written.intersection(saved.file for saved in linked.values()):
            raise Error(f"the export would overwrite its checkpoint {min(lost)}")
    for file in stale:
        if folder.resolve() / file.name not in written:
            file.unlink()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _programs_so_far(folder: Path) -> list[str]:
    """The programs exported into a folder so far, whose libraries may still be in use."""
    try:
        listed = checkpoint.metadata(folder / files.WEIGHTS_FILE).get(ID_KEY, "")
    except (OSError, SafetensorError):
        return []
    return [export_id.partition("-")[0] for export_id in listed.split()]


def _fill_in(weights: Path, export_id: str) -> None:
    """The identifier depends on the bytes of the file that holds it, so it is written last."""
    with weights.open("r+b") as file:
        header = checkpoint.read_header(file)
        file.seek(checkpoint.LENGTH_BYTES + header.index(BLANK_ID.encode()))
        file.write(export_id.encode())


def _link(folder: Path, own: list[str], linked: Mapping[str, Saved]) -> dict[str, Any]:
    """Links to the checkpoint's files, and returns an index of all tensors."""
    targets = sorted({saved.file for saved in linked.values()})
    links = {target: LINK_NAME.format(number) for number, target in enumerate(targets)}
    versions = {}
    for target, link in links.items():
        (folder / link).symlink_to(target)
        status = target.stat()
        versions[link] = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    # The runtime compares checksums only in a file whose version differs.
    metadata = {"shardc.files": versions, checkpoint.CHECKSUMS_KEY: checkpoint.checksums(linked)}
    places = {name: links[saved.file] for name, saved in linked.items()}
    return {"metadata": metadata, "weight_map": dict.fromkeys(own, files.WEIGHTS_FILE) | places}


def _index_files(folder: Path) -> list[Path]:
    """The index and the links that an earlier export has left in a folder."""
    links = filter(Path.is_symlink, folder.glob(LINK_NAME.format("*")))
    return [*folder.glob(files.INDEX_FILE), *links]
