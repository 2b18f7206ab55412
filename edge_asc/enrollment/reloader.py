"""Reloads a running listener's model when another process replaces the file."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from edge_asc.inference.classifier import Classifier
from edge_asc.model.container import ModelFile, read_model
from edge_asc.model.metadata import Metadata
from edge_asc.utils.errors import EdgeAscError, log_info, log_warning


class _FileVersion(NamedTuple):
    inode: int
    size_bytes: int
    change_time_ns: int


class ModelReloader:
    """Keeps a classifier up to date with the enrollments in its model files. It is thread-safe.

    A file with another network is not loaded, because the listener's front end, schedule and
    buffered embeddings all depend on the network that it started with.

    Args:
        paths: The model files that `load_classifier` reads.
        classifier: The classifier that the listener starts with.
        load_classifier: Loads a classifier from the files' current contents.

    Attributes:
        classifier: The most recently loaded classifier.
        observers: Callbacks that receive the metadata of each reloaded model before it is used,
            on the thread that reloads it.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        classifier: Classifier,
        load_classifier: Callable[[], Classifier],
    ) -> None:
        self.classifier = classifier
        self.observers: list[Callable[[Metadata], None]] = []
        self._paths = paths
        self._load_classifier = load_classifier
        self._lock = threading.Lock()
        self._versions = self._get_versions()
        self._network_hashes = {path: hash(read_model(path).graph) for path in paths}

    def poll_classifier(self) -> Classifier:
        """Return the classifier to use, after a reload if a file has changed.

        If the reload fails, a warning is logged once and the previous classifier is returned. If
        another thread is changing or reloading a file, this does not wait for it.
        """
        if not self._lock.acquire(blocking=False):
            return self.classifier
        try:
            if self._get_versions() != self._versions:
                self._reload_classifier()
                log_info(f"Reloaded {', '.join(map(str, self._paths))}")
        except EdgeAscError as error:
            log_warning(f"Keeping the previous model: {error}")
        finally:
            self._lock.release()
        return self.classifier

    @contextmanager
    def reload_afterwards(self) -> Iterator[None]:
        """Suspend polling while the block changes a file, and then reload unless it raised."""
        with self._lock:
            yield
            self._reload_classifier()

    def _reload_classifier(self) -> None:
        """Load the files, notify the observers, and replace `classifier`. The lock must be held.

        Raises:
            EdgeAscError: If a file is unreadable or has another network. `classifier` is then kept.
        """
        # The versions are read first, so that a change during the load causes another load.
        self._versions = self._get_versions()
        for path in self._paths:
            self.require_same_network(path, read_model(path))
        classifier = self._load_classifier()
        # Notify before the new model decides, since Home Assistant drops an unknown label.
        for observer in self.observers:
            observer(classifier.metadata)
        self.classifier = classifier

    def require_same_network(self, path: Path, model: ModelFile) -> None:
        """Raise EdgeAscError unless `model` has the network that `path` had at the start."""
        if hash(model.graph) != self._network_hashes[path]:
            cause = f"{path} was replaced by a model with another network"
            raise EdgeAscError(cause, "restart the listener")

    def _get_versions(self) -> list[_FileVersion]:
        """Return the version of each file that exists."""
        versions = []
        for path in self._paths:
            with suppress(OSError):
                status = path.stat()
                versions.append(_FileVersion(status.st_ino, status.st_size, status.st_ctime_ns))
        return versions
