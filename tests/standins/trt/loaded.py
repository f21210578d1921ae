"""A deserialized plan, behind both the binding API and the name API."""

import contextlib
import threading

from tests.standins.status import Refused, Violation
from tests.standins.trt import plan_file
from tests.standins.trt.over_ort import Program
from tests.standins.trt.values import ILogger


def common_dims(shapes):
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes))


def check_destruction(standin, cuda_context, label):
    """For destructors, which can record a violation but not raise it."""
    if not standin.installed or standin.gpu.forked:
        return
    if standin.gpu.current not in (None, cuda_context):
        standin.record(f"{label} was destroyed with the wrong CUDA context current")
    with contextlib.suppress(Violation):
        standin.gpu.streams.forbid_during_capture(f"the destruction of {label}")


class LoadedPlan:
    def __init__(self, standin, runtime, data):
        self.standin, self.runtime = standin, runtime
        self.cuda_context = standin.gpu.require_context("deserialize_cuda_engine")
        standin.gpu.streams.forbid_during_capture("deserialize_cuda_engine")
        self.spec, self.payload = plan_file.unpack(standin, data)
        for plugin in set(self.spec["plugins"]) - standin.plugins:
            raise Refused(
                f"getPluginCreator could not find plugin: {plugin} version: 1. Serialization "
                "assertion creator failed.Cannot deserialize plugin since corresponding "
                "IPluginCreator not found in Plugin Registry"
            )
        if self.spec["dla_core"] is not None and not 0 <= runtime._DLA_core < standin.dla_cores:
            raise Refused(f"Cannot use DLA core {runtime._DLA_core} of {standin.dla_cores}.")
        self.tensors = {tensor["name"]: tensor for tensor in self.spec["tensors"]}
        self.names = list(self.tensors)
        self.inputs = [name for name in self.names if self.tensors[name]["input"]]
        self.outputs = [name for name in self.names if not self.tensors[name]["input"]]
        self.profiles = self.spec["profiles"]
        self.program = Program(standin, self.spec, self.payload)
        self.lock = threading.RLock()
        self.taken = set()  # the profiles that a live context holds

    def error(self, text):
        self.runtime._logger.log(ILogger.ERROR, str(text))

    def warn(self, text):
        self.runtime._logger.log(ILogger.WARNING, text)

    def corners(self, name, profile):
        if self.tensors[name]["input"]:
            return self.profiles[profile]["shapes"][name]
        return [outputs[name] for outputs in self.profiles[profile]["outputs"]]

    def shape(self, name, profile=None):
        """With -1 where it varies within a profile, or over all of them."""
        profiles = range(len(self.profiles)) if profile is None else [profile]
        return common_dims([corner for each in profiles for corner in self.corners(name, each)])

    def lacks_slots(self, profile):
        """Whether 8.5 fails to give output shapes by name.

        The real rule is unknown. It fails in plans with several profiles, mostly where some axis
        is fixed in the profile and dynamic in the network. This fails for all such profiles, so
        that nothing comes to rely on the others. With late outputs, only exact ones were seen to.
        """
        ranges = [r for part in ("shapes", "values") for r in self.profiles[profile][part].values()]
        fixed = [a == b for low, _, high in ranges for a, b in zip(low, high)]
        is_late = any(tensor["late"] for tensor in self.tensors.values())
        return len(self.profiles) > 1 and (all(fixed) if is_late else any(fixed))

    @property
    def binding_count(self):
        return len(self.names) * len(self.profiles)

    def binding(self, binding):
        """(name, profile) of a binding's index or name; (None, None) if there is none."""
        index = self.binding_index(binding) if isinstance(binding, str) else binding
        if not 0 <= index < self.binding_count:
            self.error("Parameter check failed, condition: bindIndex >= 0 && < getNbBindings()")
            return None, None
        return self.names[index % len(self.names)], index // len(self.names)

    def binding_name(self, index):
        name, profile = self.binding(index)
        return f"{name} [profile {profile}]" if profile else name

    def binding_index(self, name):
        return next((i for i in range(self.binding_count) if self.binding_name(i) == name), -1)

    def in_profile(self, binding, profile, call="getProfileDimensions"):
        """The tensor that a shape query means by a binding in `profile`, or None."""
        name, row = self.binding(binding)
        if name is None or row == profile:
            return name
        if row == 0 and 0 < profile < len(self.profiles):
            self.warn(f"{call}: bindingIndex {binding} is not in profile {profile}. Using its row.")
            return name
        self.error(f"Parameter check failed: bindingIndex {binding} is not in profile {profile}.")
        return None

    def named(self, name):
        if not isinstance(name, str):
            raise TypeError(f"incompatible function arguments: expected a name, got {name!r}")
        if name not in self.tensors:
            self.error(f"Error Code 3: Internal Error (Given invalid tensor name: {name})")
        return self.tensors.get(name)
