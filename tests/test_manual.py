"""The manual agrees with the code, and its links resolve."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from edge_asc.cli import edge_asc
from scripts.generate_reference import (
    INFO_KEY_DESCRIPTIONS,
    REFERENCE_PATH,
    REGENERATE_COMMAND,
    build_reference,
)
from tests.support.checkout import CHECKOUT

README_PATH = CHECKOUT / "README.md"
DOCS_PAGES = sorted((CHECKOUT / "docs").glob("*.md"))
MANUAL_PAGES = [README_PATH, CHECKOUT / "CHANGELOG.md", *DOCS_PAGES]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read_without_code_blocks(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_without_code_blocks(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", read_without_code_blocks(page))
    return [target for target in targets if "://" not in target]


def find_broken_links(page):
    broken_links = []
    for link in list_relative_links(page):
        filename, _, anchor = link.partition("#")
        target = page.parent / filename if filename else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


def test_committed_reference_matches_generated_reference():
    is_current = REFERENCE_PATH.read_text() == build_reference()
    assert is_current, f"docs/reference.md is stale. Regenerate it with: {REGENERATE_COMMAND}"


def test_reference_describes_every_key_of_info_json():
    printed_keys = json.loads(CliRunner().invoke(edge_asc, ["info", "--json"]).stdout).keys()
    assert INFO_KEY_DESCRIPTIONS.keys() == printed_keys, (
        "Update INFO_KEY_DESCRIPTIONS in scripts/generate_reference.py"
    )


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## 1. A user's `[table]`\n"
        "[valid](#1-a-users-table) [valid](page.md) [external](https://example.org/page)\n"
        "[broken](missing.md) [broken](page.md#comment)\n"
        "```sh\n# comment\n[code](ignored.md)\n```\n"
    )
    assert find_broken_links(page) == ["missing.md", "page.md#comment"]


def test_readme_links_to_every_docs_page():
    linked_pages = {CHECKOUT / link.partition("#")[0] for link in list_relative_links(README_PATH)}
    assert set(DOCS_PAGES) - linked_pages == set()


@pytest.mark.slow
def test_tutorial_commands_detect_taught_places_and_sound(tmp_path):
    tutorial = (CHECKOUT / "docs" / "tutorial.md").read_text()
    # The first step installs the project and changes directory, which the test does itself.
    _, later_steps = tutorial.split("\n## 2. ")
    blocks = CODE_BLOCK_PATTERN.findall(later_steps)
    script = "".join(code for language, code in blocks if language == "sh")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)

    notifications = (tmp_path / "notifications.txt").read_text()
    assert "front_door is on" in notifications
    assert "front_door is off" in notifications
    log = (tmp_path / "day.log").read_text()
    assert re.search(r"\tworkshop\t.*\tserver_room\t", log, re.DOTALL)
