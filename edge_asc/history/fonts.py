"""Finds fonts for the user-supplied text in plots. Matplotlib is imported on first use."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edge_asc.utils.errors import log_warning
from edge_asc.utils.text import escape_unprintable

_DEFAULT_FONT = "DejaVu Sans"  # Bundled with Matplotlib. It has no Chinese, Japanese or Korean.


def prepare_plot_text(texts: Iterable[str]) -> tuple[dict[Any, Any], list[str]]:
    """Choose fonts that cover `texts`, and escape the characters that no installed font has.

    A warning lists any such characters.

    Args:
        texts: Titles and labels, which may contain any characters.

    Returns:
        Settings for `matplotlib.rc_context`, and the texts to draw with them, in the same order.
    """
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font

    printable_texts = [escape_unprintable(text) for text in texts]
    default_font = FT2Font(font_manager.findfont(_DEFAULT_FONT))
    code_points = {ord(character) for character in "".join(printable_texts)}
    missing = {code for code in code_points if not default_font.get_char_index(code)}
    families = [_DEFAULT_FONT]
    if missing:
        fallback_families, missing = _register_fallback_fonts(missing)
        families += fallback_families
    if missing:
        characters = "".join(chr(code) for code in sorted(missing))
        log_warning(
            f"No installed font has {characters}, so the plot shows character codes. "
            "For Chinese, Japanese and Korean: sudo apt install fonts-noto-cjk"
        )
    escapes = {code: ascii(chr(code))[1:-1] for code in missing}
    settings = {"font.family": families, "text.parse_math": False}
    return settings, [text.translate(escapes) for text in printable_texts]


def _register_fallback_fonts(code_points: set[int]) -> tuple[list[str], set[int]]:
    """Register system fonts for `code_points`; return their families and the uncovered rest."""
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font

    families = []
    missing = set(code_points)
    # Scan the system, because Matplotlib's font cache omits fonts installed after its first run.
    for font_path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError, NotImplementedError):  # A damaged or bitmap-only font.
            font = FT2Font(font_path)
            covered = {code for code in missing if font.get_char_index(code)}
            if covered:
                font_manager.fontManager.addfont(font_path)
                families.append(font.family_name)
                missing -= covered
    return families, missing
