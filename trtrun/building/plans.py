"""Getting a plan: from the cache where it has one that loads, else from the builder."""

import contextlib
import hashlib
import logging
from typing import Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.tensorrt import library, loading
from trtrun.building import cache
from trtrun.building.dims import check_output_dims
from trtrun.building.misreads import refuse_misreads
from trtrun.building.options import BuildOptions
from trtrun.building.recipe import Recipe, platform
from trtrun.cuda.device import Device
from trtrun.errors import PlanError
from trtrun.profiles import Profile

_log = logging.getLogger(__name__)


Obtained = Tuple[bytes, Optional[Plan]]


def load_plan(
    data: bytes,
    device: Device,
    label: str,
    options: BuildOptions,
    built_for: Sequence[Profile] = (),
) -> Plan:
    """Load a plan on the GPU, with any kernels that earlier runs of it compiled and cached."""
    key, kernels, note = "", None, f"{label}, {platform(device)}"
    if library.load().compiles_kernels:  # hashing a plan takes time
        key = f"{hashlib.sha256(data).hexdigest()} {platform(device)}"
        kernels = cache.read("kernels", key)
    return loading.load_plan(
        data,
        device,
        label=label,
        plugins=options.plugins,
        dla_core=options.dla_core,
        kernel_cache=kernels,
        save_kernels=lambda compiled: cache.write("kernels", key, compiled, note),
        profiles=built_for,
    )


def close_plan(plan: Plan) -> None:
    with plan.device.active():
        plan.close()


def obtain_plan(recipe: Recipe) -> Obtained:
    """The plan's bytes and, where the recipe has a device, the plan loaded on it."""
    refuse_misreads(recipe.model, recipe.profiles)  # first: the cache may hold a misread plan
    before = cache.stamp("plan", recipe.key)
    cached = _from_cache(recipe)
    if cached:
        return cached
    with cache.making("plan", recipe.key, recipe.model.label):
        if cache.stamp("plan", recipe.key) != before:  # another process has just built it
            cached = _from_cache(recipe)
        return cached or _from_builder(recipe)


def _from_cache(recipe: Recipe) -> Optional[Obtained]:
    data = cache.read("plan", recipe.key)
    if data is None:
        return None
    try:
        return data, _load(recipe, data)
    except PlanError as error:
        _log.warning("The cached plan no longer loads, and will be rebuilt: %s", error)
        return None


def _from_builder(recipe: Recipe) -> Obtained:
    built = recipe.build()
    plan = _load(recipe, built.plan)
    with contextlib.ExitStack() as on_failure:
        if plan:
            on_failure.callback(close_plan, plan)
        check_output_dims(recipe.model, recipe.profiles, built.output_dims, plan)
        cache.write("plan", recipe.key, built.plan, recipe.note)
        on_failure.pop_all()
    return built.plan, plan


def _load(recipe: Recipe, data: bytes) -> Optional[Plan]:
    if recipe.device is None:
        return None
    label = f"the plan of {recipe.model.label}"
    return load_plan(data, recipe.device, label, recipe.options, recipe.profiles)
