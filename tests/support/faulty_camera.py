"""A minimal RTSP camera with the faults of real ones. It sends noise as 8 kHz G.711.

The URL's path selects a fault:

- /slow delays its answer to DESCRIBE.
- /needs-video sends no audio unless the video track is set up too.
- /udp rejects TCP transport.
- /mute has no audio track.
- /locked rejects every login.
- /sha-256 offers only SHA-256 digest authentication.
"""

import random
import re
import socket
import struct
import time
from contextlib import suppress
from socketserver import StreamRequestHandler

SLOW_RESPONSE_SECONDS = 11
SDP_SESSION = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
SDP_VIDEO = "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
SDP_AUDIO = "m=audio 0 RTP/AVP 8\r\na=rtpmap:8 PCMA/8000\r\na=control:audio\r\n"
SAMPLES_PER_PACKET = 800  # 0.1 s.


class FaultyCameraHandler(StreamRequestHandler):
    """Handles one RTSP connection, and appends each rejected login to `server.logins`."""

    def handle(self):
        self.transport_by_track = {}
        with suppress(OSError):
            while request := self.read_request():
                method, url = request.split()[:2]
                status, headers, body = self.build_response(method, url, request)
                headers["CSeq"] = re.search(r"CSeq: (\d+)", request)[1]
                headers["Session"] = "1"
                headers["Content-Length"] = len(body)
                header_text = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                self.wfile.write(f"RTSP/1.0 {status}\r\n{header_text}\r\n{body}".encode())
                can_play = "video" in self.transport_by_track or "needs-video" not in url
                if method == "PLAY" and "audio" in self.transport_by_track and can_play:
                    self.send_audio(self.transport_by_track["audio"])

    def read_request(self):
        """Return the lines up to the next blank one, or "" if the client has disconnected."""
        request = ""
        while line := self.rfile.readline().decode().lstrip("\r\n"):
            request += line
        return request

    def build_response(self, method, url, request):
        """Return the status, headers and body."""
        if "locked" in url or "sha-256" in url:
            self.server.logins += re.findall("Authorization: .*", request)
            algorithm = "SHA-256" if "sha-256" in url else "MD5"
            challenge = f'Digest realm="camera", nonce="1", algorithm={algorithm}'
            return "401 Unauthorized", {"WWW-Authenticate": challenge}, ""
        if method == "DESCRIBE":
            if "slow" in url:
                time.sleep(SLOW_RESPONSE_SECONDS)
            description = SDP_SESSION + SDP_VIDEO + ("" if "mute" in url else SDP_AUDIO)
            return "200 OK", {"Content-Base": f"{url}/"}, description
        if method == "SETUP":
            transport = re.search(r"Transport: (\S+)", request)[1]
            if "udp" in url and "TCP" in transport:
                return "461 Unsupported Transport", {}, ""
            self.transport_by_track[url.rpartition("/")[2]] = transport
            return "200 OK", {"Transport": transport}, ""
        if method == "PLAY" and not self.transport_by_track:
            return "500 Internal Server Error", {}, ""
        return "200 OK", {}, ""

    def send_audio(self, transport):
        """Send 100 s of RTP packets in real time, by UDP or interleaved in the connection."""
        parameter = re.search(r"(interleaved|client_port)=(\d+)", transport)
        is_udp = parameter[1] == "client_port"
        port_or_channel = int(parameter[2])
        start_time = time.monotonic()
        rng = random.Random(0)
        with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
            if is_udp:
                udp_socket.connect(("127.0.0.1", port_or_channel))
            for index in range(1000):
                rtp_header = struct.pack(">BBHII", 0x80, 8, index, SAMPLES_PER_PACKET * index, 1)
                packet = rtp_header + rng.randbytes(SAMPLES_PER_PACKET)
                if is_udp:
                    udp_socket.send(packet)
                else:
                    frame_header = struct.pack(">cBH", b"$", port_or_channel, len(packet))
                    self.wfile.write(frame_header + packet)
                time.sleep(max(0, start_time + index / 10 - time.monotonic()))
