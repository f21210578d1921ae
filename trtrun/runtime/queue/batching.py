"""Running several calls of one shape as one batch."""

import functools
import logging
from typing import Dict, List, Tuple

import numpy as np

from trtrun.runtime.queue.batch_checks import check_rows, refuse_unbatchable
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Key

Outputs = Dict[str, np.ndarray]

_log = logging.getLogger(__name__)

_KEYS_REMEMBERED = 256


class Batcher:
    def __init__(self, runtime: Runtime, most_calls: int) -> None:
        self._model = runtime.model
        self._most_calls = most_calls
        self._declared = runtime.pools[0].policy.declared
        self.sizes = functools.lru_cache(_KEYS_REMEMBERED)(self._sizes)
        refuse_unbatchable(runtime)

    def key_for(self, key: Key, calls: int) -> Key:
        """Return the key of the smallest batch size that holds that many calls of `key`."""
        return _times(key, next(size for size in self.sizes(key) if size >= calls))

    def split(self, outputs: Outputs, key: Key, batch: Key, calls: int) -> List[Outputs]:
        check_rows({name: array.shape for name, array in outputs.items()}, batch[0][0])
        rows = key[0][0]
        return [
            {name: array[start : start + rows].copy() for name, array in outputs.items()}
            for start in range(0, calls * rows, rows)
        ]

    def _sizes(self, key: Key) -> Tuple[int, ...]:
        """List the batch sizes for `key`, in calls. They are few, so each can have a context."""
        dispatcher = self._model.dispatcher
        if len({shape[0] for shape in key}) > 1 or not key[0][0]:
            return (1,)
        first = self._model.signature.names[0]
        most_rows = max(profile.shapes[first].max[0] for profile in dispatcher.profiles)
        most = min(self._most_calls, most_rows // key[0][0])
        held = [n for n in range(2, most + 1) if dispatcher.holders(_times(key, n))]
        if not held:
            self._warn_if_the_queue_is_too_short(key)
        declared = [n for n in held if _times(key, n) in self._declared]
        doubling = [n for n in held if n > max(declared, default=1) and n & (n - 1) == 0]
        return tuple(sorted({1, *declared, *doubling, *held[-1:]}))

    def _warn_if_the_queue_is_too_short(self, key: Key) -> None:
        dispatcher, first = self._model.dispatcher, self._model.signature.names[0]
        needed = {-(-profile.shapes[first].min[0] // key[0][0]) for profile in dispatcher.profiles}
        fitting = [n for n in needed if n > 1 and dispatcher.holders(_times(key, n))]
        if fitting:
            _log.warning(
                "Calls of %s run one by one: the smallest batch that the plan has for them takes "
                "%d, but queue_size is %d. Raise it, or declare a smaller batch.",
                dispatcher.describe(key),
                min(fitting),
                self._most_calls,
            )


def _times(key: Key, calls: int) -> Key:
    return tuple((shape[0] * calls, *shape[1:]) for shape in key)
