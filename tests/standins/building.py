"""Building and checking a plan in the test's own process, which saves starting Python."""

import pickle

from tests.standins.standin import current
from trtrun.backends import cpu
from trtrun.building import child
from trtrun.building.progress import Progress


def without_a_child(build_in_child):
    """Wrap `build_in_child` so that it starts a process only for a build that needs one."""

    def build(job, samples=()):
        standin = current()
        if standin is None or _needs_a_child(standin, job):
            return build_in_child(job, samples)
        job = pickle.loads(pickle.dumps(job))  # as the child would get it
        with Progress(job.label), standin.as_another_process():
            return child.run(job, lambda: None, lambda stage: None)

    return build


class LocalSession:
    """Takes the place of `ChildSession`."""

    def __init__(self, model):
        self._session = cpu.open_session(model)

    def run(self, names, feed, summarize=lambda array: array):
        return list(map(summarize, self._session.run(names, feed)))

    def close(self):
        self._session = None


def _needs_a_child(standin, job):
    """Calibration uses the GPU, a plugin library stays loaded, and these faults hit a process."""
    faults = standin.options["build_killed"], standin.options["build_seconds"]
    return job.calibration or job.plugins or any(faults)
