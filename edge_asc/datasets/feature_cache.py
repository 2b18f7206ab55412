"""The on-disk cache of log-mel features, which has one entry for each source file and front end.

An entry's file name is a digest of the source's real path, the front end and the microphone
correction. Its content is, in order:

1. A 16-byte stamp: a digest of `FORMAT_VERSION` and of the source's size and timestamps.
2. The log-mel, as little-endian float16 of shape (frames, bands).
3. The warnings that decoding logged, separated by newlines.
4. The byte count of those warnings, as a big-endian 32-bit integer.

An entry with another stamp is recomputed, so the format needs no migration.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec
import numpy as np

from edge_asc.audio.files import open_audio
from edge_asc.datasets.precomputed import FeatureConverter
from edge_asc.features.pipeline import FeaturePipeline
from edge_asc.features.settings import FrontEndConfig
from edge_asc.utils.atomic import atomic_write
from edge_asc.utils.errors import EdgeAscError, WriteError, translate_errors
from edge_asc.utils.outputs import get_cache_directory
from edge_asc.utils.parallel import capture_warnings, parallel_map
from edge_asc.utils.progress import create_progress_bar

# Increment this when the same file and front end start to produce different features.
FORMAT_VERSION = 4
FEATURE_DTYPE = np.dtype("<f2")
RETENTION_DAYS = 30

_ENTRY_SUFFIX = ".f16"
_DIRECTORY_MODE = 0o700  # Speech can be reconstructed from a log-mel.
_SECONDS_PER_DAY = 86_400
_DIGEST_BYTES = 16
_LENGTH_FIELD_BYTES = 4


def get_feature_cache_directory() -> Path:
    """Return the directory of the cache entries, which may not exist yet."""
    return get_cache_directory() / "features"


def translate_cache_errors() -> AbstractContextManager[None]:
    """Return a context manager that reports an OSError as a fault of the cache directory."""
    return translate_errors(
        OSError,
        f"cannot cache features in {get_feature_cache_directory()}:",
        "make room there, or set XDG_CACHE_HOME to a writable directory",
    )


class CacheEntry:
    """The cache file of one source file.

    Args:
        source: An audio file, or a file of precomputed log-mel.
        extractor: The front end for an audio file, or the converter for precomputed log-mel.
        bin_gains: A microphone correction with one gain for each FFT bin, or None.
    """

    def __init__(
        self,
        source: Path,
        extractor: FrontEndConfig | FeatureConverter,
        bin_gains: np.ndarray | None,
    ) -> None:
        self._source = source
        self._extractor = extractor
        self._bin_gains = bin_gains
        key = _format_cache_key(source, extractor, bin_gains)
        self._path = get_feature_cache_directory() / (_hash_text(key).hex() + _ENTRY_SUFFIX)
        status = source.stat()
        # A copy or an editor can restore the modification time, but not the change time.
        stamp_fields = (FORMAT_VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        self._stamp = _hash_text(ascii(stamp_fields))

    def touch_and_validate(self) -> bool:
        """Mark the entry as recently used, and return whether it exists and matches its source."""
        with suppress(FileNotFoundError), self._path.open("rb", buffering=0) as file:
            os.utime(self._path)
            return file.read(len(self._stamp)) == self._stamp
        return False

    def write_features(self) -> EdgeAscError | None:
        """Compute the source's log-mel and store it.

        Returns:
            The error if the source is unreadable, and otherwise None.

        Raises:
            OSError: The cache file cannot be written.
        """
        try:
            with (
                atomic_write(self._path, is_private=True) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                file.write(self._stamp)
                with capture_warnings() as warnings:
                    for log_mel in self._compute_log_mel_blocks():
                        file.write(log_mel.astype(FEATURE_DTYPE).tobytes())
                warning_bytes = os.fsencode("\n".join(warnings))
                file.write(warning_bytes + len(warning_bytes).to_bytes(_LENGTH_FIELD_BYTES))
        except WriteError as failure:  # The cache is at fault, so do not blame the source.
            raise failure.error from None
        except EdgeAscError as error:
            return error
        return None

    def read_features(self, band_count: int) -> tuple[np.ndarray, list[str]]:
        """Return the memory-mapped (frames, band_count) log-mel and the stored warnings."""
        content = np.memmap(self._path, np.uint8, "r", offset=len(self._stamp))
        warnings_end = len(content) - _LENGTH_FIELD_BYTES
        warnings_start = warnings_end - int.from_bytes(content[warnings_end:].tobytes())
        warnings = os.fsdecode(content[warnings_start:warnings_end].tobytes()).splitlines()
        log_mel = content[:warnings_start].view(FEATURE_DTYPE).reshape(-1, band_count)
        return log_mel, warnings

    def _compute_log_mel_blocks(self) -> Iterator[np.ndarray]:
        """Yield consecutive (frames, bands) log-mel of an audio or precomputed source."""
        if isinstance(self._extractor, FeatureConverter):
            yield self._extractor.read_log_mel(self._source)
            return
        with open_audio(self._source) as audio:
            pipeline = FeaturePipeline(self._extractor, audio.rate, bin_gains=self._bin_gains)
            yield from pipeline.run(audio.iterate_blocks())


def update_entries(entries: Mapping[Path, CacheEntry]) -> dict[Path, EdgeAscError]:
    """Compute the missing and stale entries in parallel.

    Args:
        entries: The cache entry of each source file.

    Returns:
        The error of each source file that could not be read.

    Raises:
        EdgeAscError: The cache directory cannot be written.
    """
    with translate_cache_errors():
        _create_private_directory(get_feature_cache_directory())
        stale_paths = [path for path, entry in entries.items() if not entry.touch_and_validate()]
        if stale_paths:
            _delete_expired_entries()
        results = parallel_map(CacheEntry.write_features, [entries[path] for path in stale_paths])
        with create_progress_bar("Computing features", len(stale_paths), results) as errors:
            return {path: error for error, path in zip(errors, stale_paths, strict=True) if error}


def _create_private_directory(directory: Path) -> None:
    """Create `directory`, or restrict an existing one, so that only its owner can read it."""
    directory.mkdir(_DIRECTORY_MODE, parents=True, exist_ok=True)
    with suppress(PermissionError):  # FAT file systems have no modes.
        directory.chmod(_DIRECTORY_MODE)


def _delete_expired_entries() -> None:
    """Delete entries, and temporary files of killed runs, unused for `RETENTION_DAYS`."""
    cutoff_time = time.time() - RETENTION_DAYS * _SECONDS_PER_DAY
    for file in os.scandir(get_feature_cache_directory()):
        with suppress(FileNotFoundError):  # Another process may delete it first.
            if file.name.endswith(_ENTRY_SUFFIX) and file.stat().st_mtime < cutoff_time:
                Path(file).unlink()


def _hash_text(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def _format_cache_key(
    source: Path, extractor: FrontEndConfig | FeatureConverter, bin_gains: np.ndarray | None
) -> str:
    """Return the text whose digest names an entry. Changing it invalidates users' caches."""
    if isinstance(extractor, FeatureConverter):
        stored = _format_frontend_key(extractor.source_frontend)
        target = _format_frontend_key(extractor.target_frontend)
        settings = (
            f"Conversion(stored={stored}, wanted={target}, first_band={extractor.first_band})"
        )
    else:
        settings = _format_frontend_key(extractor)
    correction = None if bin_gains is None else hashlib.sha256(bin_gains.tobytes()).hexdigest()
    return f"({os.path.realpath(source)!a}, ({settings}, {correction!a}))"


def _format_frontend_key(frontend: FrontEndConfig) -> str:
    """Return the front end's part of a cache key, as `FrontEnd(key=value, ...)`."""
    # The encoder's hook accepts the NumPy scalars that computed band edges have.
    settings = msgspec.to_builtins(frontend, enc_hook=np.generic.item)
    return f"FrontEnd({', '.join(f'{key}={value!a}' for key, value in settings.items())})"
