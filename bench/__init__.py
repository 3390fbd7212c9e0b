"""Benchmarks: ratios against peers, interleaved in one run. Start with `python -m bench --help`."""
