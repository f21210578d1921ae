"""The parts of the two libraries that trtrun leaves out."""

from typing import Any, NoReturn

from trtrun.errors import Error


def refuse(name: str, instead: str) -> NoReturn:
    raise Error(f"trtrun.compat has no {name}. {instead}")


class Missing:
    """A name that can be imported beside others, and raises when it is used."""

    def __init__(self, name: str, instead: str) -> None:
        self._name, self._instead = name, instead

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse(self._name, self._instead)

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):  # help() and copy probe for these
            raise AttributeError(attribute)
        refuse(self._name, self._instead)
