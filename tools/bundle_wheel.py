"""Makes a manylinux wheel of one that pip built on Debian with SHARDC_PORTABLE.

usage: bundle_wheel.py WHEEL FOLDER

auditwheel copies in the shared libraries that it needs, under names that no other package uses, and
fails if anything needs a newer system than the tag allows. This adds those libraries' licences.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

TAG = f"manylinux_2_34_{platform.machine()}"
# The Debian packages whose archives are linked in, which auditwheel cannot see.
LINKED_STATICALLY = ["llvm-22-dev", "libmlir-22-dev", "libstdc++-12-dev"]
NOTICE = """\
This wheel holds code from the Debian packages below. Each has its copyright notice in this folder,
and the licences that those notices cite are in common-licenses.

{packages}

LLVM, MLIR and libstdc++ are linked into the compiler. The others are shared libraries in
libexec/shardc/lib, which differ from Debian's only in their names and in how they find each other.
GLib is under the GNU LGPL, version 2.1 or later. To use a GLib of your own, put it in the place of
libglib-2-* in that folder. `apt-get source NAME=VERSION` fetches the source of each package.
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def disguise_glib(plain: Path, scratch: Path) -> Path:
    """manylinux counts on the system's GLib, which a bare one lacks, so auditwheel would leave it
    out. It does copy it if the binaries ask for it by its other name, that of its -dev package."""
    output_of("wheel", "unpack", plain, "-d", scratch)
    (contents,) = scratch.iterdir()
    (own,) = contents.glob("*.data/data/libexec/shardc")
    for binary in (*own.glob("bin/*"), *own.glob("lib/*")):
        output_of("patchelf", "--replace-needed", "libglib-2.0.so.0", "libglib-2.0.so", binary)
    with zipfile.ZipFile(scratch / plain.name, "w") as uncompressed:
        for path in contents.rglob("*"):
            uncompressed.write(path, path.relative_to(contents))
    return scratch / plain.name


def add_licences(metadata: Path) -> None:
    copied = json.loads((metadata / "sboms" / "auditwheel.cdx.json").read_text())["components"]
    packages = {each["name"] for each in copied if each["name"] != "shardc"}
    packages.update(LINKED_STATICALLY)
    folder = metadata / "licenses"
    (folder / "common-licenses").mkdir(parents=True)
    for package in packages:
        notice = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.txt").write_text(notice)
        for licence in Path("/usr/share/common-licenses").iterdir():
            if re.search(rf"common-licenses/{re.escape(licence.name)}(?![\w-]|\.\d)", notice):
                shutil.copy(licence, folder / "common-licenses")
    row = r"  ${Package;-22}from ${source:Package}=${source:Version}\n"
    table = output_of("dpkg-query", "--show", "--showformat", row, *packages)
    (folder / "NOTICE.txt").write_text(NOTICE.format(packages=table.rstrip()))


def bundle(plain: Path, folder: Path, scratch: Path) -> Path:
    version = plain.name.split("-")[1]
    plain = disguise_glib(plain, scratch / "plain")
    # auditwheel appends this to "shardc". The libraries must lie beside those that need them,
    # because only within one part of a wheel do relative paths outlast the installation.
    libraries = f"--lib-sdir=-{version}.data/data/libexec/shardc/lib"
    output_of("auditwheel", "repair", "--plat", TAG, libraries, "-z0", "-w", scratch, plain)
    (repaired,) = scratch.glob("*.whl")
    output_of("wheel", "unpack", repaired, "-d", scratch)
    contents = scratch / f"shardc-{version}"
    add_licences(contents / f"shardc-{version}.dist-info")
    folder.mkdir(parents=True, exist_ok=True)
    output_of("wheel", "pack", contents, "-d", folder)
    return folder / repaired.name


if __name__ == "__main__":
    plain, folder = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        wheel = bundle(plain, folder, Path(scratch))
    print(f"{wheel} holds {wheel.stat().st_size / 1e6:.0f} MB")
