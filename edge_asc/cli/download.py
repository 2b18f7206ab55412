"""The `edge-asc download` command."""

from pathlib import Path

import click

from edge_asc.utils.text import escape_unprintable

_EXAMPLES = """\b
Example:
  edge-asc download tut2016 -o data/tut2016
"""


@click.command("download", epilog=_EXAMPLES)
@click.argument("name")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, file_okay=False),
    help="Extract the dataset into this directory. It must be new or empty, or contain an earlier "
    "download of the same dataset.  [default: ./NAME]",
)
@click.option(
    "--mirror",
    metavar="URL",
    help="Download each archive from URL/FILENAME instead of from Zenodo. The official checksums "
    "are still verified.",
)
@click.option(
    "-y", "--yes", is_flag=True, help="Accept the download size and the licence without asking."
)
def command(name: str, output: Path | None, mirror: str | None, yes: bool) -> None:
    """Download an official DCASE dataset of scenes.

    NAME is tut2016, tut2018-mobile, tau2020-mobile, tau2022-mobile, or tau2022-mobile-evaluation,
    which has no labels. If the download is interrupted, run the same command again to resume it.
    """
    from edge_asc.datasets import download

    release = download.find_release(name)
    output_directory = output or Path(name)
    printable_directory = escape_unprintable(output_directory)
    archives = download.find_pending_archives(release, output_directory)
    click.echo(f"{release.title}\nLicence: {download.LICENCE}\nTerms:   {release.page_url}")
    if archives:
        gigabytes = sum(archive.size_bytes for archive in archives) / 1e9
        click.echo(f"Size:    {gigabytes:.1f} GB to fetch, in {len(archives)} archives")
        download.validate_destination(release, output_directory)
        if not yes:
            click.confirm(f"Accept the licence and download to {printable_directory}?", abort=True)
    base_url = mirror or f"{release.page_url}/files"
    for number, archive in enumerate(archives, 1):
        click.echo(f"[{number}/{len(archives)}] {archive.filename}")
        download.download_archive(archive, base_url, output_directory)
    click.echo(f"The dataset is in {printable_directory}")
