# RUN: %python %s 2>&1 | FileCheck %s --implicit-check-not=Piped --implicit-check-not=Quick

import contextlib
import os
import time

from shardc import progress

progress.TICK_SECONDS = 0.01
with progress.step("Piped"):
    time.sleep(0.05)

reader, writer = os.openpty()
with open(writer, "w") as terminal, contextlib.redirect_stderr(terminal):
    with progress.step("Long"):
        shown = os.read(reader, 1000)
    progress.TICK_SECONDS = 1000
    with progress.step("Quick"):
        pass
    print(shown + os.read(reader, 1000))
# CHECK: \rLong ... {{[0-9]+}} s{{.*}}\n
