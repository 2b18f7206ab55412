"""The checkout's paths, and copies and installations of the project as a user would have them."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED_DATA = CHECKOUT.parent / "shared" / "data"


def copy_checkout(destination):
    """Copy the working tree without the files that git ignores, and return `destination`."""
    ignored_patterns = [line.strip("/") for line in (CHECKOUT / ".gitignore").read_text().split()]
    ignore = shutil.ignore_patterns(".git", *ignored_patterns)
    return shutil.copytree(CHECKOUT, destination, ignore=ignore)


def build_wheel(output_directory):
    """Build the project's wheel in an empty `output_directory`, and return its path."""
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", output_directory, CHECKOUT]
    subprocess.run(command, check=True)
    (wheel_path,) = output_directory.glob("*.whl")
    return wheel_path


def install_in_new_venv(python, venv_directory, *requirements):
    """Create a venv with the interpreter `python`, install into it, and return its `bin` path."""
    subprocess.run([python, "-m", "venv", venv_directory], check=True)
    bin_directory = venv_directory / "bin"
    command = [bin_directory / "pip", "install", "--quiet", "--no-compile", *requirements]
    subprocess.run(command, check=True)
    return bin_directory
