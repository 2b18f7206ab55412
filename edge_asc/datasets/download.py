"""Downloading and extracting an official dataset, one archive at a time so that it can resume."""

import shutil
import tomllib
import zipfile
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

from edge_asc.utils.atomic import write_file_atomically
from edge_asc.utils.errors import EdgeAscError, WriteError, require_extra, translate_errors
from edge_asc.utils.progress import create_progress_bar

with require_extra("train"):
    import pooch
    import requests

LICENCE = (
    "experimental and non-commercial use only, with credit to the Audio Research Group at "
    "Tampere University"
)

_STATE_DIRECTORY = ".download"
_RETRY_COUNT = 2
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 18
_RESUME_REMEDY = "run the command again to resume"


@dataclass(frozen=True)
class Archive:
    """One ZIP file of a release.

    Attributes:
        filename: The file's name on the server.
        size_bytes: The file's size.
        md5: The file's official checksum, in hexadecimal.
    """

    filename: str
    size_bytes: int
    md5: str


@dataclass(frozen=True)
class Release:
    """A published dataset.

    Attributes:
        title: The dataset's full name.
        page_url: Its Zenodo page, which states its terms.
        archives: Its archives, in download order.
    """

    title: str
    page_url: str
    archives: tuple[Archive, ...]


def find_release(name: str) -> Release:
    """Look up a dataset such as `tut2016` in `releases.toml`.

    Raises:
        EdgeAscError: The name is unknown. The message lists the known names.
    """
    catalogue = _read_catalogue()
    # The `-mobile` suffix is optional, because the catalogue has one edition for each year.
    release = catalogue.get(name.lower()) or catalogue.get(f"{name.lower()}-mobile")
    if release is None:
        raise EdgeAscError(f"there is no dataset named {name}", f"use {' or '.join(catalogue)}")
    return release


def find_downloaded_release(directory: Path) -> Release | None:
    """Return the release that `download` has extracted into `directory`, or None."""
    releases = _read_catalogue().values()
    return next((release for release in releases if _has_manifest(release, directory)), None)


def find_pending_archives(release: Release, directory: Path) -> list[Archive]:
    """Return the archives that were not extracted into `directory`, or have lost a file since."""
    return [archive for archive in release.archives if not _is_extracted(archive, directory)]


def validate_destination(release: Release, directory: Path) -> None:
    """Check that a release can be extracted into `directory`.

    Raises:
        EdgeAscError: The directory contains unrelated files, or its disk has too little space.
    """
    has_files = directory.exists() and any(
        path.name != _STATE_DIRECTORY for path in directory.iterdir()
    )
    if has_files and not _has_manifest(release, directory):
        raise EdgeAscError(
            f"{directory} already contains other files", "choose a new directory with -o"
        )
    sizes = [archive.size_bytes for archive in find_pending_archives(release, directory)]
    # This is a lower bound, because extracted audio is larger than its archive.
    required_bytes = sum(sizes) + max(sizes, default=0)
    ancestors = (directory.absolute(), *directory.absolute().parents)
    existing_ancestor = next(path for path in ancestors if path.exists())
    free_bytes = shutil.disk_usage(existing_ancestor).free
    if free_bytes < required_bytes:
        raise EdgeAscError(
            f"the dataset needs over {required_bytes / 1e9:.1f} GB, and {existing_ancestor} has "
            f"{free_bytes / 1e9:.1f} GB free",
            "make room, or choose another disk with -o",
        )


def download_archive(archive: Archive, base_url: str, directory: Path) -> None:
    """Download an archive, verify its checksum, extract it, and delete it.

    Args:
        archive: The archive to download.
        base_url: The URL to which the archive's file name is appended.
        directory: The dataset directory. Existing files are kept, since they may have been edited.

    Raises:
        EdgeAscError: The download failed, the checksum is wrong, or a file cannot be written.
    """
    # All incomplete work is in this directory, so deleting it cleans up after a killed run.
    staging_directory = directory / _STATE_DIRECTORY / "partial"
    extracted_directory = staging_directory / "unpacked"
    try:
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        with zipfile.ZipFile(_fetch_archive(archive, base_url, staging_directory)) as zip_file:
            zip_file.extractall(extracted_directory)
        # The archives of a release all wrap their files in a directory that is named after it.
        wrapper_directory = extracted_directory / archive.filename.partition(".")[0]
        content_root = wrapper_directory if wrapper_directory.is_dir() else extracted_directory
        files = [path for path in content_root.rglob("*") if path.is_file()]
        filenames = [path.relative_to(content_root).as_posix() for path in files]
        write_file_atomically(_get_manifest_path(archive, directory), "\n".join(filenames))
        for filename in filenames:
            destination = directory / filename
            if not destination.exists():
                destination.parent.mkdir(parents=True, exist_ok=True)
                (content_root / filename).rename(destination)
        shutil.rmtree(staging_directory)
    except OSError as error:
        raise WriteError(directory, error, "the archives before this one are kept") from error


def _read_catalogue() -> dict[str, Release]:
    entries = tomllib.loads(Path(__file__).with_name("releases.toml").read_text())
    catalogue = {}
    for name, entry in entries.items():
        archives = tuple(
            Archive(filename=f"{entry['stem']}.{part}.zip", size_bytes=size_bytes, md5=md5)
            for part, size_bytes, md5 in entry["archives"]
        )
        page_url = f"https://zenodo.org/records/{entry['record']}"
        catalogue[name] = Release(title=entry["title"], page_url=page_url, archives=archives)
    return catalogue


def _has_manifest(release: Release, directory: Path) -> bool:
    """Return whether extraction of any of the release's archives has begun in `directory`."""
    return any(_get_manifest_path(archive, directory).exists() for archive in release.archives)


def _get_manifest_path(archive: Archive, directory: Path) -> Path:
    """Return the file that lists an extracted archive's files, one on each line."""
    return directory / _STATE_DIRECTORY / f"{archive.md5}.txt"


def _is_extracted(archive: Archive, directory: Path) -> bool:
    """Return whether the archive has a manifest, and every file that it lists exists."""
    manifest = _get_manifest_path(archive, directory)
    if not manifest.exists():
        return False
    filenames = manifest.read_text("utf-8").split("\n")
    return all((directory / filename).is_file() for filename in filenames)


def _fetch_archive(archive: Archive, base_url: str, staging_directory: Path) -> str:
    """Download and verify an archive, with retries, and return its local path."""
    pooch.get_logger().setLevel("WARNING")
    filename = archive.filename
    fetcher = pooch.create(
        staging_directory,
        base_url.rstrip("/") + "/",
        registry={filename: f"md5:{archive.md5}"},
        retry_if_failed=_RETRY_COUNT,
    )
    with (
        translate_errors(ValueError, f"{filename} arrived with the wrong checksum", _RESUME_REMEDY),
        translate_errors(requests.RequestException, f"cannot fetch {filename}:", _RESUME_REMEDY),
    ):
        return fetcher.fetch(filename, downloader=partial(_stream_to_file, archive))


def _stream_to_file(archive: Archive, url: str, output_path: str, _fetcher: object) -> None:
    """Download `url` as pooch's downloader. Pooch retries only the errors of `requests`."""
    # Zenodo has blocked the default User-Agent of requests.
    headers = {"User-Agent": f"edge-asc/{version('edge-asc')}"}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.ok:
            cause = f"the server answered {response.status_code} {response.reason}"
            if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise requests.HTTPError(cause)
            remedy = "name another server that has the archives with --mirror URL"
            if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                remedy = f"wait a while, or {remedy}"
            raise EdgeAscError(f"cannot fetch {archive.filename}: {cause}", remedy)
        with (
            Path(output_path).open("wb") as file,
            create_progress_bar("Fetching", archive.size_bytes) as progress_bar,
        ):
            for chunk in response.iter_content(_CHUNK_BYTES):
                progress_bar.update(file.write(chunk))
