"""Two machines on one: network namespaces that a veth pair joins, and that reach nothing else."""

import contextlib
import subprocess

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # set aside for documentation
# Each has its own /dev/shm, so DDS cannot take the short way.
_HOLD = "mount -t tmpfs tmpfs /dev/shm && ip link set lo up && echo ready && exec cat"


class Machine:
    """Its namespaces have no name, and end with the process that holds them."""

    def __init__(self, stack, *prefix):
        command = [*prefix, "--net", "--ipc", "--mount", "sh", "-c", _HOLD]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n", "this user may not make namespaces"
        self.pid = str(holder.pid)

    def enter(self, folder="/"):
        """The words that run a command on this machine."""
        spaces = ["--user", "--preserve-credentials", "--net", "--ipc", "--mount"]
        return ["nsenter", "--target", self.pid, *spaces, f"--wd={folder}"]

    def ip(self, line):
        return subprocess.check_output([*self.enter(), "ip", *line.split()]).decode()


@contextlib.contextmanager
def two_machines():
    with contextlib.ExitStack() as stack:
        first = Machine(stack, "unshare", "--user", "--map-root-user")
        second = Machine(stack, *first.enter(), "unshare")
        first.ip(f"link add cable type veth peer name cable netns {second.pid}")
        for machine, address in zip((first, second), ADDRESSES):
            machine.ip(f"address add {address}/30 dev cable")
            machine.ip("link set cable up")
            machine.ip("route add 224.0.0.0/4 dev cable")  # DDS finds its peers by multicast
        yield first, second
