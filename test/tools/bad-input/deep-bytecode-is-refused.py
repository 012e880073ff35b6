# RUN: %python %s | FileCheck %s

# The bytecode is put together here, since MLIR's writer takes minutes over so many levels.

import subprocess


def number(value):
    size = max(1, (value.bit_length() + 6) // 7)
    return ((value << 1 | 1) << (size - 1)).to_bytes(size, "little")


def numbers(*values):
    return b"".join(map(number, values))


def bytecode(regions=1, location_levels=1):
    """Ops "a.b", each in the region of the one before, at a chain of named locations."""
    builtin, a, b = range(3)
    strings = [b"builtin\0", b"a\0", b"b\0"]
    string_attr, name_location, unknown_location, has_regions = 2, 14, 15, b"\x10"
    attributes = [numbers(string_attr, a), number(unknown_location)]
    attributes += [numbers(name_location, 0, child) for child in range(1, location_levels)]
    block = numbers(2, 0) + has_regions + numbers(len(attributes) - 1, 2, 1, 0)
    sections = [
        numbers(len(strings), *map(len, reversed(strings))) + b"".join(strings),
        numbers(2, builtin, a) + numbers(a, 1, b),
        b"".join(attributes),
        numbers(len(attributes), 0, builtin, len(attributes))
        + numbers(*(len(attribute) << 1 | 1 for attribute in attributes)),
        block * regions + number(0),
    ]
    header = b"ML\xefR" + number(0) + b"test\0"
    return header + b"".join(bytes([i]) + number(len(s)) + s for i, s in enumerate(sections))


def read(data):
    done = subprocess.run(["shardc-opt"], input=data, capture_output=True)
    print("exit", done.returncode, done.stderr.decode().partition("\n")[0])


# CHECK: exit 0
read(bytecode(regions=250, location_levels=250))

# CHECK-COUNT-3: exit 1 <stdin>: error: {{.*}} nest deeper than the limit of 512
read(bytecode(regions=260))
read(bytecode(location_levels=600))
read(bytecode(regions=300_000))
