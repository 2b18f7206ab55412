"""Finding the terms of use of a dataset, which a model that is trained on it carries."""

import re
from pathlib import Path

import charset_normalizer

from edge_asc.datasets.download import LICENCE, find_downloaded_release
from edge_asc.utils.errors import translate_errors

MAX_LICENCE_BYTES = 64 << 10  # The GPL has 35 kB.

# LICENSE, LICENCE.txt, LICENSE-CC-BY.md, COPYING, EULA.pdf and TERMS.txt, but not terms.wav.
_LICENCE_FILENAME = re.compile(
    r"(licen[cs]e|copying|eula|terms)([-_][\w-]+|\.[\w-]+(?=\.))?(\.(txt|md|rst|html|pdf))?",
    re.IGNORECASE,
)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def find_dataset_terms(root: Path) -> list[str]:
    """Return a notice for a release from `edge-asc download`, and one for each licence file.

    A notice has the text of its file. If that is not plain text, or is over `MAX_LICENCE_BYTES`,
    the notice only names the file.

    Args:
        root: The dataset's directory. Subdirectories are not searched.

    Raises:
        EdgeAscError: A licence file cannot be read.
    """
    notices = []
    release = find_downloaded_release(root)
    if release:
        notices.append(f"{release.title}: {LICENCE}; see {release.page_url}")
    for path in sorted(root.iterdir()):
        if _LICENCE_FILENAME.fullmatch(path.name) and path.is_file():
            with translate_errors(OSError, f"cannot read the licence {path}:", "make it readable"):
                text = _read_licence_text(path)
            notices.append(f"{path.parent.name}/{path.name}: {text}")
    return notices


def _read_licence_text(path: Path) -> str:
    """Return the file's text, or a pointer to the file if it is large or not plain text."""
    if path.suffix.lower() not in (".html", ".pdf") and path.stat().st_size <= MAX_LICENCE_BYTES:
        decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
        text = "\n".join(str(decoded or "").lstrip("\ufeff").splitlines()).strip()
        if text and "\0" not in text:
            return text
    return "see that file for the terms"
