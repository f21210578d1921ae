"""Getting a plan: from the cache where it has one that loads, else from the builder."""

import contextlib
import hashlib
import logging
from typing import Optional, Sequence, Tuple

from trtrun.backends.tensorrt import library, loading
from trtrun.building import cache
from trtrun.building.dims import check_output_dims
from trtrun.building.misreads import refuse_misreads
from trtrun.building.options import BuildOptions
from trtrun.building.recipe import Recipe, platform
from trtrun.cuda.device import Device
from trtrun.errors import Error, PlanError
from trtrun.profiles import Profile

_log = logging.getLogger(__name__)


class LoadedPlan:
    """A plan on the GPU, with the kernels that earlier runs of it compiled."""

    def __init__(
        self,
        data: bytes,
        device: Device,
        label: str,
        options: BuildOptions,
        built_for: Sequence[Profile] = (),
    ) -> None:
        self._note = f"{label}, {platform(device)}"
        self._key = ""
        self._saved: Optional[bytes] = None
        if library.load().compiles_kernels:  # hashing a plan takes time
            self._key = f"{hashlib.sha256(data).hexdigest()} {platform(device)}"
            self._saved = cache.read("kernels", self._key)
        self.plan = loading.load_plan(
            data,
            device,
            label=label,
            plugins=options.plugins,
            dla_core=options.dla_core,
            kernel_cache=self._saved,
            profiles=built_for,
        )

    def save_kernels(self) -> None:
        try:
            with self.plan.device.active():
                kernels = self.plan.kernel_cache()
        except Error as error:
            _log.warning("The compiled kernels are not cached: %s", error)
            return
        if kernels and kernels != self._saved:
            self._saved = kernels
            cache.write("kernels", self._key, kernels, self._note)

    def close(self) -> None:
        with self.plan.device.active():
            self.plan.close()


Obtained = Tuple[bytes, Optional[LoadedPlan]]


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
    loaded = _load(recipe, built.plan)
    with contextlib.ExitStack() as on_failure:
        if loaded:
            on_failure.callback(loaded.close)
        plan = loaded.plan if loaded else None
        check_output_dims(recipe.model, recipe.profiles, built.output_dims, plan)
        cache.write("plan", recipe.key, built.plan, recipe.note)
        if plan:  # after caching, as a board that is short of memory may kill this process here
            from trtrun.verification.new_plan import check_values  # a cached start needs none of it

            precision = recipe.options.precision
            check_values(recipe.model, recipe.profiles, plan, precision, recipe.samples)
        on_failure.pop_all()
    return built.plan, loaded


def _load(recipe: Recipe, data: bytes) -> Optional[LoadedPlan]:
    if recipe.device is None:
        return None
    label = f"the plan of {recipe.model.label}"
    return LoadedPlan(data, recipe.device, label, recipe.options, recipe.profiles)
