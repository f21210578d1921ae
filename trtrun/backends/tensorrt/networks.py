"""The inputs and outputs of a parsed network."""

from typing import Any, Dict, List, Sequence

from trtrun.backends.tensorrt.library import Library
from trtrun.backends.tensorrt.plan import read_dims
from trtrun.errors import BuildError
from trtrun.profiles import Profile, Shape


def inputs_of(network: Any) -> List[Any]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def is_dynamic(tensor: Any) -> bool:
    return bool(tensor.is_shape_tensor) or -1 in tuple(tensor.shape)


def make_profile(builder: Any, network: Any, profile: Profile) -> Any:
    """Convert `profile` to an IOptimizationProfile, for the inputs that the parser kept."""
    result = builder.create_optimization_profile()
    for tensor in inputs_of(network):
        name = tensor.name
        if tensor.is_shape_tensor and name not in profile.values:
            raise BuildError(
                f"TensorRT takes input '{name}' for a shape tensor, since its values decide the "
                "size of another tensor, but the profile gives it no values. Make it a constant, "
                "or an int32 or int64 input of fixed shape, and give its values in the profile."
            )
        try:
            if tensor.is_shape_tensor:
                result.set_shape_input(name, *map(list, profile.values[name]))
            if -1 in tuple(tensor.shape):
                result.set_shape(name, *profile.shapes[name])
        except (RuntimeError, TypeError) as error:  # TypeError: too many dims, or too large a one
            reason = str(error).partition("\n")[0]
            raise BuildError(f"TensorRT refuses input '{name}' of {profile}: {reason}") from None
    return result


def output_dims(
    library: Library, network: Any, profiles: Sequence[Profile]
) -> Dict[Profile, Dict[str, Shape]]:
    """Return the output dims at each profile's opt. The network cannot be built afterwards."""
    # Elsewhere a context gives the dims at once; on TensorRT-RTX it takes seconds, and a GPU.
    movable = [t for t in inputs_of(network) if library.is_rtx and -1 in tuple(t.shape)]
    result = {}
    for profile in dict.fromkeys(profiles):
        for tensor in movable:
            tensor.shape = profile.shapes[tensor.name].opt
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        dims = {tensor.name: read_dims(tensor.shape) for tensor in outputs}
        result[profile] = {name: shape for name, shape in dims.items() if shape is not None}
    return result
