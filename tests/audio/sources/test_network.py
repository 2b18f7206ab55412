"""Network streams, from real RTSP and HTTP servers on loopback."""

import base64
import signal
import ssl
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from edge_asc.audio.files import read_audio
from edge_asc.audio.sources import connection, network
from edge_asc.audio.sources.events import AudioBlock, SourceUnavailable, StreamStart
from edge_asc.audio.sources.inputs import open_input
from tests.support.faulty_camera import FaultyCameraHandler
from tests.support.processes import RunningCommand, assert_one_line_error, parse_json_lines
from tests.support.rtsp_camera import CAMERA_PASSWORD, RtspCamera, is_rtsp_server_installed
from tests.support.signals import encode_wav, generate_background_noise, write_compressed, write_wav
from tests.support.transcoding import needs_ffmpeg, transcode_audio

PASSWORD_ENV = {"EDGE_ASC_INPUT_PASSWORD": CAMERA_PASSWORD}

# Prints the first event of the HTTP stream at argv[1], with an option that plain HTTP ignores.
IGNORED_TLS_VERIFY_SCRIPT = """
import sys
from edge_asc.audio.sources import connection, network

network._OPTIONS_BY_SCHEME["http"]["tls_verify"] = "1"
print(next(network.open_network_stream(sys.argv[1], None, False)))
"""


def assert_success_without_python_warnings(result):
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


@pytest.fixture
def camera():
    if not is_rtsp_server_installed():
        pytest.skip("needs python3-gi and gir1.2-gst-rtsp-server-1.0")
    camera = RtspCamera()
    camera.start()
    yield camera
    camera.stop()


def test_listen_reconnects_after_a_camera_stalls_or_restarts(camera):
    with RunningCommand("listen", "--json", "--input", camera.url, env=PASSWORD_ENV) as listener:
        listener.wait_for_message(f"Listening to rtsp://127.0.0.1:{camera.port} (8 kHz, mono)")
        assert listener.wait_for_decisions()[0]["scene"] != "silence"
        camera.process.send_signal(signal.SIGSTOP)
        listener.wait_for_message("Waiting for audio: no audio is arriving")
        camera.process.send_signal(signal.SIGCONT)
        listener.wait_for_message("Listening to")
        listener.wait_for_decisions()
        assert set(camera.stop()) == {"/live/stream=1"}  # Only the audio track was set up.
        listener.wait_for_message("Connection refused")
        camera.start()
        listener.wait_for_message("Listening to")
        listener.wait_for_decisions()
        assert listener.stop() == 0
    assert "hunter2" not in "".join(listener.stderr_lines + listener.stdout_lines)


def test_offline_camera_is_an_error_without_wait(run_cli, camera):
    camera.stop()
    result = run_cli("listen", "--input", camera.url, env=PASSWORD_ENV)
    assert_one_line_error(result, "Connection refused")
    with RunningCommand(
        "listen", "--json", "--wait", "--input", camera.url, env=PASSWORD_ENV
    ) as listener:
        listener.wait_for_message("Waiting for audio")
        camera.start()
        listener.wait_for_message("Listening to")


@pytest.mark.parametrize("command", [["listen"], ["record", "hall", "recordings"], ["doctor"]])
def test_wrong_password_is_reported_but_not_printed(run_cli, camera, tmp_path, command):
    env = {"EDGE_ASC_INPUT_PASSWORD": "hunter3"}
    result = run_cli(*command, "--input", camera.url, env=env, cwd=tmp_path)
    assert result.returncode == 1
    assert "refused the user name or password" in result.stdout + result.stderr
    assert "hunter" not in result.stdout + result.stderr


@pytest.mark.parametrize(("path", "cause"), [("mute", "no audio"), ("gone", "no such stream")])
def test_listen_reports_a_missing_stream_or_audio_track(run_cli, camera, path, cause):
    result = run_cli("listen", "--input", camera.url.replace("live", path), env=PASSWORD_ENV)
    assert_one_line_error(result, cause)


def test_record_and_doctor_read_the_password_from_a_config(run_cli, camera, tmp_path):
    config = tmp_path / "camera.toml"
    config.write_text(f"input = '{camera.url}'\ninput_password = '{CAMERA_PASSWORD}'")
    assert run_cli("record", "hall", tmp_path, "--seconds", 1, "--config", config).returncode == 0
    samples, rate = read_audio(next((tmp_path / "hall").iterdir()))
    assert (len(samples), rate) == (8000, 8000)
    assert 0.01 < samples.std() < 1
    config.write_text(f"input = '{camera.url.replace('@', f':{CAMERA_PASSWORD}@')}'")
    result = run_cli("doctor", "--config", config)
    assert result.returncode == 0
    assert "narrow bandwidth" in result.stdout
    assert "hunter2" not in result.stdout + result.stderr


@pytest.fixture
def faulty_camera():
    with ThreadingTCPServer(("127.0.0.1", 0), FaultyCameraHandler) as server:
        server.daemon_threads = True
        server.logins = []
        server.url = f"rtsp://admin@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.realtime
@pytest.mark.parametrize("fault", ["slow", "needs-video", "udp"])
def test_record_works_with_a_slow_video_dependent_or_udp_only_camera(
    run_cli, faulty_camera, tmp_path, fault
):
    source = ["--input", f"{faulty_camera.url}/{fault}"]
    result = run_cli("record", "hall", tmp_path, "--seconds", 1, *source, env=PASSWORD_ENV)
    assert_success_without_python_warnings(result)
    assert len(read_audio(next(tmp_path.glob("hall/*")))[0]) == 8000


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("fault", "fragments"),
    [("mute", ["sends no audio", "microphone"]), ("sha-256", ["SHA-256", "accept MD5 digests"])],
)
def test_listen_error_names_the_fault_of_an_unusable_camera(
    run_cli, faulty_camera, fault, fragments
):
    assert_one_line_error(
        run_cli("listen", "--input", f"{faulty_camera.url}/{fault}", env=PASSWORD_ENV), *fragments
    )


@pytest.mark.realtime
def test_listen_backs_off_after_a_rejected_login(faulty_camera):
    with RunningCommand(
        "listen", "--wait", "--input", f"{faulty_camera.url}/locked", env=PASSWORD_ENV
    ) as listener:
        listener.wait_for_message("trying again in")
        time.sleep(7)
        assert len(faulty_camera.logins) == 1
        assert listener.stop() == 0


def test_rejected_login_is_never_tried_five_times_in_half_an_hour(faulty_camera, monkeypatch):
    now = 0.0

    def advance_clock(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(network, "time", SimpleNamespace(sleep=advance_clock))
    monkeypatch.setattr(network.events, "read_in_background", lambda source, *_: source)
    source = open_input(f"{faulty_camera.url}/locked", password="wrong", wait=True)
    login_times = []
    while len(login_times) < 7:
        assert isinstance(next(source), SourceUnavailable)
        new_login_count = len(faulty_camera.logins) - len(login_times)
        login_times += [now] * new_login_count
    for first, fifth in zip(login_times, login_times[4:], strict=False):
        assert fifth - first > 1800


class PageHandler(BaseHTTPRequestHandler):
    """Serves `server.pages`, and appends each path to `server.requests`.

    Words in the path select the behaviour: "private" requires a login, "download" sends the true
    Content-Length, "overstated" sends a false one, "live" sends in real time, "endless" repeats
    the samples, and "stalling" keeps the connection open after the content.
    """

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        self.server.requests.append(self.path)
        if self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", f"{self.server.url}/elsewhere")
        elif "private" in self.path and login.decode() != f"admin:{CAMERA_PASSWORD}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        else:
            self.send_response(200)
        page = self.server.pages.get(self.path, b"")
        if "download" in self.path:
            self.send_header("Content-Length", len(page))
        elif "overstated" in self.path:
            self.send_header("Content-Length", 2**31 - 1)
        self.end_headers()
        with suppress(OSError):
            for offset in range(0, len(page), 8000):
                self.wfile.write(page[offset : offset + 8000])
                time.sleep(0.25 * ("live" in self.path))  # Real time for 16 bits at 16 kHz.
            while "endless" in self.path:
                self.wfile.write(page[44:])
            while "stalling" in self.path and self.rfile.read(1):
                pass
        self.server.closed.set()

    def log_message(self, *_):
        pass


@pytest.fixture
def web_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), PageHandler) as server:
        server.pages = {}
        server.requests = []
        server.closed = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp3", "aac", "ogg", "wav", "ts", "flv", "mkv"])
def test_download_with_content_length_is_played_once(run_cli, web_server, tmp_path, suffix):
    video = ["-f", "lavfi", "-i", "testsrc=size=64x48:duration=7", "-c:a", "aac"]
    options = video if suffix in ("ts", "flv", "mkv") else []
    page = transcode_audio(
        tmp_path / f"a.{suffix}", generate_background_noise(7), *options
    ).read_bytes()
    web_server.pages["/private/download"] = page
    url = web_server.url.replace("//", "//admin@") + "/private/download"
    result = run_cli("listen", "--json", "--input", url, env=PASSWORD_ENV)
    assert [line["seconds"] for line in parse_json_lines(result.stdout)] == [2, 4, 6], result.stderr
    assert_success_without_python_warnings(result)


@pytest.mark.parametrize("path", ["/live", "/stalling", "/overstated"])
def test_interrupted_http_stream_is_reopened(monkeypatch, web_server, path):
    monkeypatch.setattr(connection, "READ_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(network, "RETRY_INTERVAL_SECONDS", 0.01)
    web_server.pages[path] = encode_wav(
        generate_background_noise(3 if path == "/live" else 8), length=0
    )
    event_types = []
    source = open_input(web_server.url + path)
    while len(event_types) < 5:
        event_type = type(next(source))
        if not event_types or event_types[-1] is not event_type:
            event_types.append(event_type)
    source.close()
    assert event_types == [StreamStart, AudioBlock, SourceUnavailable, StreamStart, AudioBlock]


@pytest.mark.parametrize("length", [0, 0xFFFFFFFF])
def test_live_mono_wav_is_classified_without_delay(web_server, length):
    web_server.pages["/live"] = encode_wav(generate_background_noise(60), length=length)
    with RunningCommand("listen", "--json", "--input", f"{web_server.url}/live") as listener:
        for _ in range(3):
            assert -2 < listener.wait_for_decisions()[0]["time"] - time.time() < 0.5
    assert len(listener.stderr_lines) == 1


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp3", "wav", "ogg"])
def test_download_without_content_length_is_played_once(run_cli, web_server, tmp_path, suffix):
    web_server.pages["/clip"] = transcode_audio(
        tmp_path / f"a.{suffix}", generate_background_noise(21)
    ).read_bytes()
    result = run_cli("listen", "--json", "--wait", "--input", f"{web_server.url}/clip", timeout=30)
    assert_success_without_python_warnings(result)
    assert len(parse_json_lines(result.stdout)) == 10
    assert web_server.requests == ["/clip"]


@needs_ffmpeg
@pytest.mark.parametrize("path", ["/download", "/clip"])
@pytest.mark.parametrize("kind", ["M4A", "chained Ogg"])
def test_listen_rejects_a_download_that_needs_seeking(run_cli, web_server, tmp_path, kind, path):
    if kind == "M4A":
        # FFmpeg can seek within its read buffer, so the file must be much larger than that.
        options = ["-c:a", "alac", "-ar", "192000", "-ac", "2", "-sample_fmt", "s32p"]
        m4a_path = transcode_audio(tmp_path / "a.m4a", generate_background_noise(21), *options)
        page = m4a_path.read_bytes()
    else:
        page = b""
        for channel_count in ("1", "2"):
            samples = generate_background_noise(10)
            page += transcode_audio(tmp_path / "a.ogg", samples, "-ac", channel_count).read_bytes()
    web_server.pages[path] = page
    result = run_cli("listen", "--wait", "--input", web_server.url + path, timeout=30)
    assert (result.returncode, web_server.requests) == (1, [path])
    assert kind in result.stderr and "give the file" in result.stderr
    (tmp_path / "saved").write_bytes(page)
    assert run_cli("listen", "--input", tmp_path / "saved").stdout.count("\n") == 10


def test_closing_the_source_closes_the_connection(web_server):
    web_server.pages["/endless"] = encode_wav(generate_background_noise(1), length=0)
    source = open_input(f"{web_server.url}/endless")
    assert [type(next(source)) for _ in range(2)] == [StreamStart, AudioBlock]
    time.sleep(0.1)  # Lets the reader thread fill its queue.
    source.close()
    assert web_server.closed.wait(30)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://HOST/a.ts\n"),
        ("list.ffconcat", "ffconcat version 1.0\nfile http://HOST/a.wav\n"),
        ("call.sdp", "v=0\nc=IN IP4 127.0.0.1\nm=audio 0 RTP/AVP 0\na=control:rtsp://HOST/a\n"),
    ],
)
def test_listen_does_not_follow_addresses_in_playlists(run_cli, web_server, tmp_path, name, text):
    page = text.replace("HOST", web_server.url.removeprefix("http://")).encode()
    web_server.pages[f"/{name}"] = page
    for file_name in (name, "a.mp3"):
        (tmp_path / file_name).write_bytes(page)
        assert_one_line_error(run_cli("listen", "--input", tmp_path / file_name), "is not audio")
    assert_one_line_error(run_cli("listen", "--input", f"{web_server.url}/{name}"), "playlist")
    assert web_server.requests == [f"/{name}"]


def test_listen_does_not_follow_a_redirect(run_cli, web_server):
    assert_one_line_error(run_cli("listen", "--input", f"{web_server.url}/moved"), "cannot hear")
    assert web_server.requests == ["/moved"]


def create_self_signed_certificate(directory, name, *options):
    """Return the path of a new certificate, and a server context that presents it."""
    directory.mkdir(exist_ok=True)
    key = directory / "key.pem"
    certificate = directory / "certificate.pem"
    request = [*f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name}".split(), *options]
    subprocess.run([*request, "-keyout", key, "-out", certificate], capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


@pytest.mark.realtime
@pytest.mark.parametrize("options", [[], ["-addext", "subjectAltName=DNS:protect.local"]])
def test_rtsps_trusts_only_the_pinned_certificate_at_any_address(
    run_cli, faulty_camera, tmp_path, options
):
    pinned_certificate, context = create_self_signed_certificate(
        tmp_path / "own", "unifi.local", *options
    )
    same_name_certificate, _ = create_self_signed_certificate(
        tmp_path / "namesake", "unifi.local", *options
    )
    accept = faulty_camera.get_request
    faulty_camera.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    url = faulty_camera.url.replace("rtsp", "rtsps")
    command = ["record", "hall", tmp_path, "--seconds", 1, "--input", url]
    for env in ({}, {"SSL_CERT_FILE": str(same_name_certificate)}):
        assert_one_line_error(run_cli(*command, env=env), "certificate")
    assert_success_without_python_warnings(
        run_cli(*command, env={"SSL_CERT_FILE": str(pinned_certificate)})
    )


def test_pyproject_excludes_pyav_versions_that_skip_certificates_or_follow_redirects():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (av,) = (
        requirement
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name == "av"
    )
    assert not list(av.specifier.filter(["15.1", "16.0", "16.1", "17.0"]))


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_https_requires_a_trusted_certificate(run_cli, tmp_path, suffix):
    write_audio = write_wav if suffix == ".wav" else write_compressed
    audio_path = write_audio(tmp_path / f"a{suffix}", generate_background_noise(3), 16_000)
    certificate, context = create_self_signed_certificate(tmp_path, "localhost")
    with ThreadingHTTPServer(("127.0.0.1", 0), PageHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.pages = {"/download": audio_path.read_bytes()}
        server.requests = []
        server.closed = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        command = ["listen", "--input", f"https://localhost:{server.server_port}/download"]
        assert_one_line_error(run_cli(*command), "certificate")
        assert not server.requests
        result = run_cli(*command, env={"SSL_CERT_FILE": str(certificate)})
        assert_success_without_python_warnings(result)
        server.shutdown()


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_ignored_tls_verify_option_gives_a_warning(web_server, tmp_path, suffix):
    write_audio = write_wav if suffix == ".wav" else write_compressed
    audio_path = write_audio(tmp_path / f"a{suffix}", generate_background_noise(3), 16_000)
    web_server.pages["/download"] = audio_path.read_bytes()
    # A subprocess has the program's own warning filters, which pytest would reset.
    command = [sys.executable, "-c", IGNORED_TLS_VERIFY_SCRIPT, f"{web_server.url}/download"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "16 kHz, mono" in result.stdout, result.stderr
    assert "UnusedOptionWarning" in result.stderr
    assert "tls_verify" in result.stderr
