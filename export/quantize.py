"""Runs `edge-asc quantize` as a script.

Usage: python export/quantize.py RUN -o model.tflite
"""

import sys

from edge_asc.cli import main

if __name__ == "__main__":
    main(["quantize", *sys.argv[1:]])
