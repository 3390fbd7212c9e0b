"""What does mxstore add to NumPy's import, and what is put off until first use?"""

from __future__ import annotations

from functools import partial
from statistics import median

from bench.harness.figures import at_most, duration
from bench.harness.options import Options
from bench.harness.processes import run_python
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table

STATEMENTS = {
    "import": "import mxstore",
    "first-install": "import mxstore; mxstore.install()",
    "first-tensor": "import mxstore; mxstore.empty(8, 'float32')",
    "first-transfer": "import mxstore; mxstore.astensor(numpy.ones(8)).to('interpreter')",
    "every-name": "from mxstore import *",
}
CASES = list(STATEMENTS)
ARMS = ["mxstore"]
TARGET_MS = 30

# Not a module in bench.children: `-m` would import part of what is being timed.
PROGRAM = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
{}
print(middle - start, perf_counter() - middle)
"""


def measure(case: str) -> list[float]:
    return [float(word) for word in run_python(["-c", PROGRAM.format(STATEMENTS[case])]).split()]


def run(options: Options) -> None:
    print_heading("startup", "Each statement in a fresh process, straight after `import numpy`.")
    cases = options.select_cases(CASES)
    for case in cases:
        measure(case)  # Writes the bytecode, as installing would have.
    samples = interleave(
        {case: {"mxstore": partial(measure, case)} for case in cases}, options.rounds
    )
    rows = []
    for case in cases:
        numpy, added = zip(*samples[case]["mxstore"], strict=True)
        target = at_most(TARGET_MS, median(added) * 1e3, " ms")
        rows.append(
            {
                "case": case,
                "import numpy": duration(numpy),
                "added": duration(added),
                "range": f"{duration([min(added)])} to {duration([max(added)])}",
                "target": target if case == "import" else "",
            }
        )
    print_table(rows)
