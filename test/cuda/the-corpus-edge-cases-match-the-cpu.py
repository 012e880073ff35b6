# REQUIRES: cuda-emulated
# RUN: env PYTHONPATH=%root/tools:%root/tools/python %python %s
import subprocess
import tempfile

import jax
from bench.corpus.edge_cases import EDGE_CASES
from bench.corpus.export import module_text

jax.config.update("jax_num_cpu_devices", 8)
for name, program in EDGE_CASES.items():
    print(name, flush=True)
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as model:
        model.write(module_text(program))
        model.flush()
        links = [f"--link={axis}=1e-6,1e6" for axis in program.mesh]  # for a large model's plan
        subprocess.run(["shardc", "check", model.name, "--target=cuda", *links], check=True)
