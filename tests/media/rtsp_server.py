"""Serves red H.264 at rtsp://127.0.0.1:PORT/red, and prints the port. That may be given."""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48,framerate=30/1"
    " ! openh264enc gop-size=5 ! rtph264pay name=pay0 config-interval=-1"
)
factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # so that no other port opens
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=(sys.argv[1:] or ["0"])[0])
server.get_mount_points().add_factory("/red", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
