# RUN: scenario trace %t.json | FileCheck %s
# RUN: %python %s %t.json

# Half of 10x512 floats is gathered, and 10x128 are reduced.
# CHECK: 15360 bytes in 2 launches

import json
import sys
from pathlib import Path

events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
threads = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
assert sorted(threads.values()) == ["rank 0", "rank 1"]
for thread in threads:
    *steps, call = (
        e for e in events if e["tid"] == thread and e.get("cat", "waiting") != "waiting"
    )
    assert [(step["name"], step["cat"]) for step in steps[:2]] == [
        ("matmul", "compute"),
        ("all_gather", "communication"),
    ]
    assert [step["args"]["location"] for step in steps] == [f"model.py:{i}" for i in range(1, 7)]
    assert call["name"] == "main"
    assert call["ts"] <= steps[0]["ts"] and steps[-1]["ts"] < call["ts"] + call["dur"]
assert any(event.get("cat") == "waiting" for event in events)
