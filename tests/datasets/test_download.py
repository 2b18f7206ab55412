"""Tests of `edge-asc download`. Each test starts its own server on loopback."""

import csv
import hashlib
import io
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from edge_asc.cli.download import command
from edge_asc.datasets import download
from edge_asc.datasets.download import Archive, Release, find_release
from edge_asc.datasets.loading import load_dataset
from edge_asc.datasets.splits import load_official_fold
from edge_asc.datasets.terms import find_dataset_terms
from edge_asc.utils.errors import EdgeAscError
from tests.support.datasets import write_file

FIRST_CLIP = "audio/bus-lyon-1-1-a.wav"
SECOND_CLIP = "audio/bus-lyon-2-2-b.wav"
FILES_BY_ARCHIVE = {
    "meta": {
        "meta.csv": f"filename\tscene_label\n{FIRST_CLIP}\tbus\n{SECOND_CLIP}\tbus\n",
        "evaluation_setup/fold1_train.txt": f"{FIRST_CLIP}\tbus\n",
        "evaluation_setup/fold1_evaluate.txt": f"{SECOND_CLIP}\tbus\n",
    },
    "audio.1": {FIRST_CLIP: "first"},
    "audio.2": {SECOND_CLIP: "second"},
}


def create_zip(files, wrapper_directory="scenes"):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(f"{wrapper_directory}/{name}", text)
    return content.getvalue()


def describe_archive(filename, content):
    return Archive(filename, size_bytes=len(content), md5=hashlib.md5(content).hexdigest())


@pytest.fixture
def server(monkeypatch):
    """Serve a small release. A value in `files` is the body, a status code, or None for 404."""
    files = {
        f"scenes.{part}.zip": create_zip(contents) for part, contents in FILES_BY_ARCHIVE.items()
    }
    requests = []
    user_agents = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            user_agents.append(self.headers["User-Agent"])
            content = files.get(self.path.rpartition("/")[2])
            if isinstance(content, int):
                self.send_error(content)
                return
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{http_server.server_port}"
        archives = tuple(describe_archive(name, content) for name, content in files.items())
        state = SimpleNamespace(url=url, files=files, requests=requests, user_agents=user_agents)
        state.release = Release("Scenes", f"{url}/records/1", archives)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "find_release", lambda name: state.release)
        monkeypatch.setattr(download, "_RETRY_COUNT", 0)
        yield state
        http_server.shutdown()


def serve_release(server, name, files_by_part):
    """Serve archives with the official names of the first parts of the release `name`."""
    archives = []
    for official, files in zip(find_release(name).archives, files_by_part, strict=False):
        content = create_zip(files, official.filename.split(".")[0])
        server.files[official.filename] = content
        archives.append(describe_archive(official.filename, content))
    server.release = replace(server.release, archives=tuple(archives))


def run_download(output_directory, *options, answer=None):
    arguments = ["scenes", "-o", str(output_directory), *options]
    return CliRunner().invoke(command, arguments, input=answer, catch_exceptions=False)


def test_download_produces_dataset_with_folds_and_deletes_archives(server, tmp_path):
    result = run_download(tmp_path, answer="y\n")
    assert result.exit_code == 0
    assert server.requests == [f"/records/1/files/{name}" for name in server.files]
    (train,), (test,) = load_official_fold(load_dataset(tmp_path), 1)
    assert (train.device, test.device, test.path.read_text()) == ("a", "b", "second")
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_download_requests_nothing_until_size_and_licence_are_accepted(server, tmp_path, answer):
    result = run_download(tmp_path / "new", answer=answer)
    assert "GB to fetch" in result.output
    assert "non-commercial" in result.output
    assert (result.exit_code, server.requests, list(tmp_path.iterdir())) == (1, [], [])


@pytest.mark.parametrize(("response", "message"), [(b"cut off", "wrong checksum"), (None, "404")])
def test_download_resumes_at_the_failed_archive(server, tmp_path, response, message):
    valid_content = server.files["scenes.audio.2.zip"]
    server.files["scenes.audio.2.zip"] = response
    with pytest.raises(EdgeAscError, match=message):
        run_download(tmp_path, "--yes")
    assert not (tmp_path / SECOND_CLIP).exists()
    server.files["scenes.audio.2.zip"] = valid_content
    server.requests.clear()
    run_download(tmp_path, "--yes", "--mirror", f"{server.url}/mirror/")
    assert server.requests == ["/mirror/scenes.audio.2.zip"]
    assert len(load_dataset(tmp_path).clips) == 2


@pytest.mark.parametrize("status", [403, 429])
def test_client_error_suggests_mirror_and_is_not_retried(server, tmp_path, status, monkeypatch):
    monkeypatch.setattr(download, "_RETRY_COUNT", 2)
    server.files["scenes.meta.zip"] = status
    with pytest.raises(EdgeAscError, match=f"answered {status} .*--mirror"):
        run_download(tmp_path, "--yes")
    assert [agent.partition("/")[0] for agent in server.user_agents] == ["edge-asc"]


def test_download_of_tut2016_layout_produces_dataset_with_folds(server, tmp_path):
    """The archives' names are Zenodo's, and their layout is that of the dataset's README."""
    clips = {
        f"audio/{recording}_{start}_{start + 30}.wav": label
        for recording, label in (("a001", "cafe/restaurant"), ("a002", "bus"), ("b003", "bus"))
        for start in (0, 30)
    }
    rows = [f"{name}\t{label}\n" for name, label in clips.items()]
    parts = {
        "doc": {"README.md": "About", "EULA.pdf": "Terms"},
        "meta": {
            "meta.txt": "".join(rows),
            "evaluation_setup/fold1_train.txt": "".join(rows[:4]),
            "evaluation_setup/fold1_test.txt": "\n".join(list(clips)[4:]),
            "evaluation_setup/fold1_evaluate.txt": "".join(rows[4:]),
        },
        "error": {"error.txt": "audio/a001_0_30.wav\t1.5\t2.25\tmobile interference\n"},
    }
    parts |= {f"audio.{number}": {name: name} for number, name in enumerate(clips, 1)}
    serve_release(server, "tut2016", parts.values())
    run_download(tmp_path, "--yes")
    train, test = load_official_fold(load_dataset(tmp_path), 1)
    assert [clip.recording for clip in train + test] == ["a001"] * 2 + ["a002"] * 2 + ["b003"] * 2
    assert train[0].label == "cafe_restaurant"
    assert not any(clip.span for clip in train)


def test_download_of_tau2022_layout_produces_devices_locations_and_terms(
    server, tmp_path, monkeypatch
):
    names = [f"audio/bus-lyon-{stem}.wav" for stem in ("1-7-0-a", "1-7-1-a", "2-8-0-s4")]
    header = "filename\tscene_label\n"
    rows = [f"{name}\tbus\n" for name in names]
    tables = {
        "meta.csv": header + "".join(rows),
        "evaluation_setup/fold1_train.csv": header + "".join(rows[:2]),
        "evaluation_setup/fold1_evaluate.csv": header + rows[2],
    }
    audio = {name: name for name in names}
    serve_release(server, "tau2022-mobile", [{"README.md": "About"}, tables, audio])
    monkeypatch.setattr(download, "_read_catalogue", lambda: {"scenes": server.release})
    assert find_dataset_terms(tmp_path) == []

    run_download(tmp_path, "--yes")

    train, test = load_official_fold(load_dataset(tmp_path), 1)
    assert [(clip.recording, clip.device) for clip in train + test] == [
        ("lyon-1", "a"),
        ("lyon-1", "a"),
        ("lyon-2", "s4"),
    ]
    (notice,) = find_dataset_terms(tmp_path)
    assert notice.startswith("Scenes: experimental and non-commercial use only")


def test_second_download_restores_deleted_files_and_keeps_edited_files(server, tmp_path):
    run_download(tmp_path, "--yes")
    server.requests.clear()
    assert (run_download(tmp_path).exit_code, server.requests) == (0, [])
    write_file(tmp_path / "meta.csv", "edited")
    (tmp_path / "evaluation_setup/fold1_train.txt").unlink()
    run_download(tmp_path, "--yes")
    assert server.requests == ["/records/1/files/scenes.meta.zip"]
    assert (tmp_path / "evaluation_setup/fold1_train.txt").exists()
    assert (tmp_path / "meta.csv").read_text() == "edited"


def test_download_rejects_non_empty_directory_or_full_disk_before_any_request(server, tmp_path):
    with pytest.raises(EdgeAscError, match="already contains other files"):
        run_download(write_file(tmp_path / "meta.csv", "mine").parent, "--yes")
    server.release = replace(server.release, archives=(Archive("scenes.meta.zip", 10**18, "0"),))
    with pytest.raises(EdgeAscError, match="make room"):
        run_download(tmp_path / "new", "--yes")
    assert server.requests == []


@pytest.mark.parametrize(("name", "size"), [("tau2020-mobile", "27.4"), ("tau2022-mobile", "27.5")])
def test_installed_command_verifies_official_checksums(server, tmp_path, run_cli, name, size):
    if shutil.disk_usage(tmp_path).free < 30e9:
        pytest.skip("the command refuses a disk that could not hold the dataset")
    server.files[find_release(name).archives[0].filename] = b"something else"
    result = run_cli("download", name, "-y", "--mirror", server.url, cwd=tmp_path)
    assert result.returncode == 1
    assert f"{size} GB to fetch" in result.stdout
    assert result.stderr.count("\n") == 1
    assert "wrong checksum" in result.stderr


def test_find_release_lists_known_names_for_unknown_name():
    with pytest.raises(EdgeAscError, match="tut2018-mobile or tau2020-mobile"):
        find_release("tau2031")


@pytest.mark.parametrize(
    "name",
    ["tut2016", "tut2018-mobile", "tau2020-mobile", "tau2022-mobile", "tau2022-mobile-evaluation"],
)
def test_catalogue_matches_zenodo_file_list(shared_data, name):
    release = find_release(name)
    with (shared_data / "zenodo_files.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if release.page_url.endswith(row["record"])]
    assert release.archives == tuple(
        Archive(row["filename"], int(row["bytes"]), row["md5"]) for row in rows
    )
