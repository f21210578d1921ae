"""The kind of thread that a call may be waiting for."""

import threading


class HelperThread(threading.Thread):
    """It must never wait for a call in turn, even if the garbage collector runs on it."""
