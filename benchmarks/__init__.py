"""Benchmarks of edge-asc's accuracy, speed and memory use.

Each top-level module is a script: run `python benchmarks/NAME.py --help` in a checkout. The
scripts import this package by name, so the repository root must be on `sys.path`, as it is with
the editable install in the checkout's `.venv`.
"""
