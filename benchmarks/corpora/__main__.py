"""Build the bundled model's own corpora in DATA, beside the published datasets.

It writes debian, debian-held-out, instruments and generated, and skips any that is finished. It
needs Debian 12's apt-get and fluidsynth, and downloads about 1.3 GB of packages.

Example: python -m benchmarks.corpora data
"""

from pathlib import Path

import click

from benchmarks.corpora.debian import build_debian_corpora
from benchmarks.corpora.generated import build_generated_corpus
from benchmarks.corpora.instruments import build_instrument_corpus
from benchmarks.reporting import data_directory_argument
from edge_asc.utils.outputs import get_cache_directory


@click.command(help=__doc__)
@data_directory_argument
def main(data_directory: Path) -> None:
    """Build each corpus that has no table yet."""
    cache_directory = get_cache_directory() / "debian-packages"
    build_debian_corpora(data_directory, cache_directory)
    if not (data_directory / "instruments/meta.csv").exists():
        build_instrument_corpus(data_directory / "instruments", cache_directory)
    if not (data_directory / "generated/meta.csv").exists():
        build_generated_corpus(data_directory / "generated", data_directory / "debian")


if __name__ == "__main__":
    main()
