"""Getting a plan: from the cache where it has one that loads, else from the builder."""

import contextlib
import hashlib
import logging
from typing import Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.tensorrt import library, loading
from trtrun.building import cache
from trtrun.building.dims import check_output_dims
from trtrun.building.options import BuildOptions
from trtrun.building.plan_outline import name_in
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


def obtain_plan(recipe: Recipe, to_ship: bool = False) -> Obtained:
    """The plan's bytes and, where the recipe has a device, the plan loaded on it.

    With `to_ship`, a cached plan serves only if its outline is still true.
    """
    before = cache.stamp("plan", recipe.key)
    cached = _from_cache(recipe, to_ship)
    if cached:
        return cached
    with cache.making("plan", recipe.key, recipe.model.label):
        if cache.stamp("plan", recipe.key) != before:  # another process has just built it
            cached = _from_cache(recipe, to_ship)
        return cached or _from_builder(recipe)


def _from_cache(recipe: Recipe, to_ship: bool) -> Optional[Obtained]:
    data = cache.read("plan", recipe.key)
    if data is None:
        return None
    try:
        plan = _load(recipe, data)
    except PlanError as error:
        _log.warning("The cached plan no longer loads, and will be rebuilt: %s", error)
        return None
    if not to_ship or name_in(data, plan, recipe.name) in ("", recipe.name):
        return data, plan
    _log.info("The settings by %s have changed, so its plan is built again.", recipe.model.label)
    if plan:
        close_plan(plan)
    return None


def _from_builder(recipe: Recipe) -> Obtained:
    built = recipe.build()
    plan = _load(recipe, built.plan)
    with contextlib.ExitStack() as on_failure:
        if plan:
            on_failure.callback(close_plan, plan)
        check_output_dims(recipe.model, recipe.profiles, built.output_dims, plan)
        cache.write("plan", recipe.key, built.plan, recipe.note)
        if plan:  # after caching, as a board that is short of memory may kill this process here
            from trtrun.verification.new_plan import check_values  # a cached start needs none of it

            precision, tf32 = recipe.options.precision, recipe.options.tf32
            check_values(recipe.model, recipe.profiles, plan, precision, tf32, recipe.samples)
        on_failure.pop_all()
    return built.plan, plan


def _load(recipe: Recipe, data: bytes) -> Optional[Plan]:
    if recipe.device is None:
        return None
    label = f"the plan of {recipe.model.label}"
    return load_plan(data, recipe.device, label, recipe.options, recipe.profiles)
