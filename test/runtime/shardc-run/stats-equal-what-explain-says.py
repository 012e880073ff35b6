# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: shardc check %root/examples/tied_vocab.mlir --mesh tp=3 --save-inputs inputs
# RUN: shardc compile %root/examples/tied_vocab.mlir --mesh tp=3 -o model.so
# RUN: shardc explain %root/examples/tied_vocab.mlir --mesh tp=3 --json > plan.json
# RUN: shardc-run model.so --inputs inputs --repeat 2 --stats stats.json
# RUN: %python %s
# UNSUPPORTED: sanitize

import json
from pathlib import Path

plan, stats = (json.loads(Path(name).read_text()) for name in ("plan.json", "stats.json"))
assert stats["bytes_sent"] == plan["bytes_sent"] > 0
assert stats["collectives"] == len(plan["collectives"])
assert stats["median_seconds"] > 0
