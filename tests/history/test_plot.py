"""The timeline plot: row order, time axis and fonts."""

import re
import time
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from edge_asc.history.plot import draw_timeline


def draw_and_extract_texts(tmp_path, scenes, sounds=(), limits=(0, 60), is_unix_time=False):
    """Draw an SVG and return its texts, each of which Matplotlib also writes as a comment."""
    with warnings.catch_warnings(action="error", category=UserWarning):
        draw_timeline(tmp_path / "a.svg", "$title$", scenes, sounds, limits, is_unix_time)
    return re.findall("<!-- (.*) -->", (tmp_path / "a.svg").read_text())


def test_draw_timeline_orders_scenes_by_group_and_sounds_last(tmp_path):
    names = ["uncertain", "bus", "office", "workshop", "beach", "home"]
    scenes = [(index, index + 1, name) for index, name in enumerate(names)]
    texts = draw_and_extract_texts(tmp_path, scenes, sounds=[(0, 9, "a")])
    rows = [text for text in texts if text in (*names, "a")]
    assert rows == ["home", "office", "beach", "bus", "workshop", "uncertain", "a"]


def test_draw_timeline_labels_unix_times_in_local_time(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        texts = draw_and_extract_texts(
            tmp_path, [(0, 60, "bus")], limits=(0, 3600), is_unix_time=True
        )
    time.tzset()
    assert "06:00" in texts


@pytest.fixture
def single_glyph_font_path(tmp_path):
    """A TrueType font whose only character is 厨."""
    builder = FontBuilder(1000, isTTF=True)
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((0, 700))
    pen.lineTo((700, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "kitchen"], pen.glyph())
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("厨"): "kitchen"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (800, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Kitchen", "styleName": "Regular", "psName": "Kitchen"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "kitchen.ttf")
    return str(tmp_path / "kitchen.ttf")


def test_draw_timeline_uses_system_fonts_and_escapes_missing_characters(
    tmp_path, monkeypatch, caplog, single_glyph_font_path
):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [single_glyph_font_path])
    assert r"厨\u623f" in draw_and_extract_texts(tmp_path, [(0, 1, "厨房")])
    (message,) = caplog.messages
    assert "has 房," in message
