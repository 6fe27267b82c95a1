"""The experiments of the RED-CNN paper, at a size that a laptop can run: `python -m tests.benchmarks.paper`."""
