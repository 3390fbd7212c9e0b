"""Do unchanged PyTorch programs run faster on the pool, and in how much memory?"""

from __future__ import annotations

from bench import hub
from bench.harness import race
from bench.harness.options import Options
from bench.harness.tables import print_heading

TARGETS = {"resnet50": 1.7, "minilm": 1.15, "training": 0.95}
MODELS = {"resnet50": hub.RESNET50, "minilm": hub.MINILM}
CASES = list(TARGETS)
ARMS = race.ARMS
BUDGET_SECONDS = 1.5


def run(options: Options) -> None:
    print_heading(
        "torch",
        "The programs in bench/workloads/models.py, each arm in a fresh process: one warm-up step, "
        f"then the mean of the steps that start within {BUDGET_SECONDS} s. Resident memory "
        "is the main process's, without its DataLoader workers.",
    )
    workloads = options.select_cases(CASES)
    inference = [workload for workload in workloads if workload in MODELS]
    for workload in inference:
        hub.model_folder(MODELS[workload])
    results = race.Race("models", workloads, {"geometric mean": workloads}, BUDGET_SECONDS, options)
    results.print_speed(TARGETS)
    results.print_lead(inference, ["tcmalloc"])
    results.print_memory()
