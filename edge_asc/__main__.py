"""Runs the command line for `python -m edge_asc`."""

from edge_asc.cli import main

main()
