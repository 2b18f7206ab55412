"""Acoustic scene classification and sound event detection for small computers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edge_asc.utils.errors import EdgeAscError

if TYPE_CHECKING:
    from edge_asc.evaluation.api import evaluate
    from edge_asc.inference.classifier import Classifier, Stream
    from edge_asc.inference.decision import Decision
    from edge_asc.training.api import build_network, compute_log_mel, load_network, train

__all__ = [
    "Classifier",
    "Decision",
    "EdgeAscError",
    "Stream",
    "build_network",
    "compute_log_mel",
    "evaluate",
    "load_network",
    "train",
]

# Imported on first use, so that the command line can limit BLAS threads before NumPy loads.
_MODULE_BY_LAZY_EXPORT = {
    "Classifier": "edge_asc.inference.classifier",
    "Decision": "edge_asc.inference.decision",
    "Stream": "edge_asc.inference.classifier",
    "build_network": "edge_asc.training.api",
    "compute_log_mel": "edge_asc.training.api",
    "evaluate": "edge_asc.evaluation.api",
    "load_network": "edge_asc.training.api",
    "train": "edge_asc.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_LAZY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_LAZY_EXPORT[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
