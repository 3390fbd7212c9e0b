"""One file per question.

Each has `CASES` and `ARMS`, the names that `--only` and `--arms` select, and `run(options)`, which
prints its tables.
"""
