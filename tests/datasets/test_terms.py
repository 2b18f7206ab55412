import pytest

from edge_asc.datasets.terms import MAX_LICENCE_BYTES, find_dataset_terms
from tests.support.datasets import write_file

LICENCE_TEXT = "© Forêt Sonore\nNon-commercial use only."


@pytest.mark.parametrize(
    "name", ["LICENSE", "Licence.txt", "LICENSE-CC-BY.md", "LICENSE.transcribed.txt", "COPYING"]
)
def test_find_dataset_terms_quotes_a_licence_file_without_its_full_path(tmp_path, name):
    write_file(tmp_path / "birds" / name, LICENCE_TEXT)
    assert find_dataset_terms(tmp_path / "birds") == [f"birds/{name}: {LICENCE_TEXT}"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_find_dataset_terms_decodes_windows_text(tmp_path, encoding):
    write_file(tmp_path / "LICENSE.txt", LICENCE_TEXT.replace("\n", "\r\n").encode(encoding))
    assert find_dataset_terms(tmp_path) == [f"{tmp_path.name}/LICENSE.txt: {LICENCE_TEXT}"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("EULA.pdf", b"%PDF-1.4"),
        ("LICENSE", b"\0\1\2"),
        ("LICENSE", b"x" * (MAX_LICENCE_BYTES + 1)),
    ],
    ids=["pdf", "binary", "oversized"],
)
def test_find_dataset_terms_only_names_a_file_that_it_cannot_quote(tmp_path, name, content):
    write_file(tmp_path / name, content)
    assert find_dataset_terms(tmp_path) == [f"{tmp_path.name}/{name}: see that file for the terms"]


def test_find_dataset_terms_ignores_recordings_and_class_directories(tmp_path):
    for name in ("terms.wav", "copying/1.wav", "license-plate.wav", "README.md"):
        write_file(tmp_path / name, "other")
    assert find_dataset_terms(tmp_path) == []
