"""Prepares what a GPU machine cannot make: the runtime, compiled models and their right results."""

import json
import math
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from .processes import Command
from .workloads import workloads

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "test" / "cuda"
MOST_BYTES = 50_000_000
CALLS = 3  # step by step, captured, and replayed
TOLERANCES = {"bf16": 3e-2, "f16": 4e-3, "f32": 2e-4}  # the first that a model names applies
KERNEL_SUITES = ("matmul", "softmax", "norms", "loss", "embedding", "attention", "sort")
# By name: the number of processes, and a command that runs in the bundle's folder.
PROGRAMS = {
    **{
        f"conformance of {suite}": (1, f"bin/cuda-conformance --mesh=x=1,y=1 {suite}")
        for suite in KERNEL_SUITES
    },
    "conformance of collectives on 2": (2, "bin/cuda-conformance --mesh=x=2,y=1 collectives"),
    "conformance of collectives on 4": (4, "bin/cuda-conformance --mesh=x=2,y=2 collectives"),
    "the caller's communicator": (2, "bin/cuda-embedding cases/trial-2.2.so"),
    "the caller's per-thread stream": (2, "bin/cuda-embedding cases/trial-2.2.so per-thread"),
}
# By name: the framework, and whether the step is sharded.
WRAPPERS = {
    "shardc.jit on one device": ("jax", False),
    "shardc.parallelize on one device": ("torch", False),
    "shardc.jit on several devices": ("jax", True),
    "shardc.parallelize on several devices": ("torch", True),
}
COMPILER_ARCHIVE = "compiler.tar.gz"


@dataclass
class Case:
    name: str
    ranks: int
    tolerance: float

    def library(self, folder: Path, ranks: int) -> Path:
        return folder / "cases" / f"{self.name}.{ranks}.so"

    def inputs(self, folder: Path) -> Path:
        return folder / "cases" / f"{self.name}.inputs.safetensors"

    def expected(self, folder: Path) -> Path:
        return folder / "cases" / f"{self.name}.expected.safetensors"

    def command(self, folder: Path, library: Path, outputs: Path) -> Command:
        files: Command = ["--inputs", self.inputs(folder), "--outputs", outputs]
        return [folder / "bin" / "shardc-run", library, *files, "--repeat", str(CALLS)]


@dataclass
class Contents:
    cases: list[Case]
    trials: list[Case]  # one small model on each number of ranks, to see whether they can run
    kernels: list[str]  # the names of the runtime's own
    programs: list[str]
    workloads: list[str]
    wrappers: list[str]
    rehearsal: bool

    @staticmethod
    def read(folder: Path) -> "Contents":
        path = folder / "contents.json"
        if not path.exists():
            sys.exit(f"{folder} holds no bundle: make one with ./dev gpu-check bundle")
        fields = json.loads(path.read_text())
        cases = {key: [Case(**case) for case in fields[key]] for key in ("cases", "trials")}
        return Contents(**fields | cases)


def workload_library(folder: Path, name: str) -> Path:
    return folder / "workloads" / f"{name.replace(' ', '-')}.so"


def _call(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _copy_binaries(folder: Path, build: Path) -> None:
    programs = [build / "bin" / "shardc-run"]
    programs += {build / "test" / command.split()[0] for _, command in PROGRAMS.values()}
    for program in programs:
        shutil.copy(program, folder / "bin")
    _copy_libraries(folder, programs)


def _copy_libraries(folder: Path, programs: list[Path]) -> None:
    pattern = r"(lib(?:shardc|jansson|glib|mimalloc)\S*) => (\S+)"
    for name, path in set(re.findall(pattern, _call("ldd", *programs))):
        shutil.copy(path, folder / "lib" / name)


def _pack_compiler(folder: Path, build: Path, scratch: Path) -> None:
    """The wrappers run shardc-opt, which the Python package looks for beside shardc."""
    _copy_libraries(folder, [build / "bin" / "shardc-opt"])
    with tarfile.open(folder / COMPILER_ARCHIVE, "w:gz", compresslevel=3) as archive:
        for name in ("shardc", "shardc-opt"):
            _call("strip", build / "bin" / name, "-o", scratch / name)
            archive.add(scratch / name, f"bin/{name}")


def kernel_names() -> list[str]:
    sources = (ROOT / "runtime" / "cuda" / "kernels").glob("*.cu*")
    pattern = r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\("
    return sorted(name for path in sources for name in re.findall(pattern, path.read_text()))


def _variants() -> Iterator[tuple[str, str]]:
    for path in sorted(TESTS.glob("models/*.mlir")):
        name, text = re.sub(r"-match(es)?-the-cpu", "", path.stem), path.read_text()
        if "!float = f32" not in text:
            yield name, text
            continue
        for type in TOLERANCES:
            yield f"{name}.{type}", text.replace("!float = f32", f"!float = {type}")


def _add_case(folder: Path, shardc: Path, name: str, text: str, scratch: Path) -> Case:
    axes = re.findall(r'"(\w+)"=(\d+)', text)
    ranks = math.prod(int(size) for _, size in axes)
    code = re.sub(r"//.*", "", text)
    tolerance = next(TOLERANCES[type] for type in TOLERANCES if type in code)
    case, source, on_cpu = Case(name, ranks, tolerance), scratch / "model.mlir", scratch / "cpu.so"
    source.write_text(text)
    alone = [f"--mesh={','.join(f'{axis}=1' for axis, _ in axes)}"] if axes else []
    fast = [f"--link={axis}=1e-6,1e6" for axis, _ in axes]  # for the plan of a large model
    _call(shardc, "compile", source, "--target=cuda", "-o", case.library(folder, ranks), *fast)
    _call(shardc, "compile", source, "--target=cuda", "-o", case.library(folder, 1), *alone)
    _call(shardc, "compile", source, "-o", on_cpu, *alone)
    _call(shardc, "check", source, "--save-inputs", case.inputs(folder), *alone)
    _call(*case.command(folder, on_cpu, case.expected(folder)))
    return case


def prepare(folder: Path, build: Path, only: re.Pattern[str], rehearsal: bool) -> None:
    if any(folder.glob("*")) and not (folder / "cases").is_dir():
        sys.exit(f"{folder} is neither empty nor a bundle, so it is left as it is")
    for part in ("contents.json", COMPILER_ARCHIVE):
        (folder / part).unlink(missing_ok=True)
    for part in ("cases", "workloads", "bin", "lib"):
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir(parents=True)
    _copy_binaries(folder, build)
    shardc = build / "bin" / "shardc"
    chosen = [workload for workload in workloads(rehearsal) if only.search(workload.name)]
    programs = list(filter(only.search, PROGRAMS))
    wrappers = list(filter(only.search, WRAPPERS))
    lookup = (TESTS / "Inputs" / "lookup.mlir").read_text()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if wrappers:
            _pack_compiler(folder, build, scratch)
        cases = [
            _add_case(folder, shardc, name, text, scratch)
            for name, text in _variants()
            if only.search(name)
        ]
        counts = {1, *(case.ranks for case in cases), *(PROGRAMS[name][0] for name in programs)}
        trials = [
            _add_case(folder, shardc, f"trial-{n}", lookup.replace('"x"=2', f'"x"={n}'), scratch)
            for n in sorted(counts)
        ]
        for workload in chosen:
            (source := scratch / "model.mlir").write_text(workload.model)
            target = "--target=cpu" if rehearsal else "--target=cuda"
            _call(shardc, "compile", source, target, "-o", workload_library(folder, workload.name))
    names = [workload.name for workload in chosen]
    contents = Contents(cases, trials, kernel_names(), programs, names, wrappers, rehearsal)
    (folder / "contents.json").write_text(json.dumps(asdict(contents)))
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{folder} holds {size / 1e6:.1f} MB")
    if size > MOST_BYTES:
        sys.exit(f"that is more than {MOST_BYTES / 1e6:.0f} MB")
