"""A GStreamer RTSP server on loopback, for Debian's Python. Usage: rtsp_server.py PORT PASSWORD.

/live has video and G.711 audio, and /mute has only video. The path of each track that a client sets
up is printed.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

VIDEO_PIPELINE = "videotestsrc is-live=1 ! video/x-raw,format=I420 ! jpegenc ! rtpjpegpay name=pay0"
AUDIO_PIPELINE = "audiotestsrc is-live=1 wave=pink-noise ! mulawenc ! rtppcmupay name=pay1"


def print_setup_requests(_server, client):
    client.connect("setup-request", lambda _, request: print(request.uri.abspath, flush=True))


if __name__ == "__main__":
    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
    token = GstRtspServer.RTSPToken()
    auth = GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "user")
    auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
    auth.add_digest("admin", sys.argv[2], token)
    server.set_auth(auth)
    role = "user, media.factory.access=true, media.factory.construct=true"
    for path, tracks in {
        "/live": f"{VIDEO_PIPELINE} {AUDIO_PIPELINE}",
        "/mute": VIDEO_PIPELINE,
    }.items():
        factory = GstRtspServer.RTSPMediaFactory()
        factory.set_launch(f"( {tracks} )")
        factory.add_role_from_structure(Gst.Structure.new_from_string(role))
        server.get_mount_points().add_factory(path, factory)
    server.connect("client-connected", print_setup_requests)
    server.attach(None)
    print("ready", flush=True)
    GLib.MainLoop().run()
