"""Checks the example page in Chromium on real clips, with a model that a fresh install exports."""

import json
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from edge_asc import Classifier
from edge_asc.audio.files import read_audio
from tests.support.checkout import CHECKOUT, install_in_new_venv
from tests.support.signals import write_wav


@pytest.fixture(scope="module")
def site_url(tmp_path_factory):
    """The URL of a server on loopback with the example page, its model and its npm packages."""
    directory = tmp_path_factory.mktemp("site")
    site_directory = shutil.copytree(CHECKOUT / "examples/browser", directory / "site")
    bin_directory = install_in_new_venv(sys.executable, directory / "venv", CHECKOUT)
    export_command = [bin_directory / "edge-asc", "export", "--for", "mediapipe", "--force"]
    subprocess.run([*export_command, "-o", "scenes.tflite"], cwd=site_directory, check=True)
    subprocess.run(["npm", "install"], cwd=site_directory, check=True)

    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def play_to_page(site_url, tmp_path_factory):
    """A function that plays samples as the page's microphone, and returns browse.mjs's result."""
    directory = tmp_path_factory.mktemp("playwright")
    subprocess.run(["npm", "install", "--prefix", directory, "playwright-core@1"], check=True)
    script_path = shutil.copy(Path(__file__).with_name("browse.mjs"), directory)

    def run_browser(samples, sample_rate, extra_wait_seconds=0):
        wav_path = write_wav(directory / "microphone.wav", samples, sample_rate)
        command = ["node", script_path, site_url, wav_path, str(extra_wait_seconds)]
        page = json.loads(subprocess.check_output(command))
        assert not page["errors"]
        assert all(url.startswith((site_url, "data:")) for url in page["requests"])
        return page

    return run_browser


# MediaPipe tries to send telemetry after a minute. The page blocks that, and must keep working.
@pytest.mark.parametrize(("scene", "extra_wait_seconds"), [("bus", 0), ("beach", 0), ("cafe", 65)])
def test_page_top_scene_matches_classifier(play_to_page, shared_data, scene, extra_wait_seconds):
    dataset_path = shared_data / "tut2016-audio"
    rows = (dataset_path / "meta.csv").read_text().splitlines()
    file_name = next(row.split("\t")[0] for row in rows if f"\t{scene}" in row)
    samples, sample_rate = read_audio(dataset_path / file_name)

    page = play_to_page(samples.mean(axis=1), sample_rate, extra_wait_seconds)

    assert page["status"] == "Heard the last 10 s."
    assert page["scenes"][0] == Classifier().classify(samples, sample_rate).nearest
    assert len(page["sounds"]) == 3


def test_page_reports_muted_microphone(play_to_page):
    page = play_to_page(np.zeros(48_000), 48_000)
    assert "only silence" in page["status"]
    assert not page["scenes"]
