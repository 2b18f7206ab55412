"""The writer and the parser of one log line."""

from hypothesis import given
from hypothesis import strategies as st

from edge_asc.history.schema import SceneEntry, SoundEntry, format_entry, parse_entry

STARTS = st.integers(1_700_000_000, 1_900_000_000)
DURATIONS = st.integers(0, 86_400)
LEVELS = st.integers(-120, 0)
LABELS = st.text("abc_=厨房", min_size=1, max_size=8)
ENTRIES = st.builds(
    SceneEntry,
    start=STARTS,
    seconds=DURATIONS,
    scene=LABELS,
    group=st.none() | LABELS,
    sounds=st.dictionaries(LABELS, DURATIONS, max_size=3),
    level_db=LEVELS,
) | st.builds(
    SoundEntry,
    start=STARTS,
    seconds=DURATIONS,
    sound=LABELS,
    probability=st.sampled_from([None, 0.0, 0.61, 1.0]),
    peak_db=LEVELS,
)


@given(ENTRIES)
def test_parse_entry_inverts_format_entry(entry):
    assert parse_entry(format_entry(entry)) == entry


@given(ENTRIES)
def test_parse_entry_rejects_every_truncation_of_a_line(entry):
    line = format_entry(entry).rstrip(b"\n")
    for length in range(len(line)):
        assert parse_entry(line[:length]) is None
