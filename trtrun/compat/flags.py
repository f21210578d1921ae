"""Reading `argv` as jetson-utils does, with the commands' own definitions of the flags."""

import argparse
import logging
from typing import Any, Callable, Collection, Dict, List, NoReturn

from trtrun.compat.log import Log, level_named
from trtrun.errors import InputError
from trtrun.support.checks import option_error

logger = logging.getLogger(__name__)


class Flags(argparse.ArgumentParser):
    """A parser for a program's whole `argv`, most of which is meant for somebody else."""

    def __init__(self, define: Callable[[argparse.ArgumentParser], Any]) -> None:
        super().__init__(add_help=False, allow_abbrev=False, conflict_handler="resolve")
        define(self)
        self.add_argument("--log-level", type=level_named)
        self.add_argument("--log-file")
        for level in ("verbose", "debug"):
            self.add_argument(f"--{level}", dest="log_level", action="store_const", const=level)
        self.names = {action.dest for action in self._actions}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.")

    def read(
        self, words: List[str], defaults: Dict[str, Any], skipped: Collection[str] = ()
    ) -> argparse.Namespace:
        """Return `defaults`, overridden by the flags in `words`, and apply those for the log.

        A flag may be in any case and have _ for -. Of two that set one value, the last wins for a
        number, and otherwise the first. Unknown and empty flags are ignored, and so are those that
        set a name in `skipped`. One whose value cannot be read gets a warning.
        """
        spellings = {_plain(flag): flag for flag in self._option_string_actions}
        args, seen = self.parse_args([], argparse.Namespace(**defaults)), set(skipped)
        for word, following in zip(words, [*words[1:], "--"]):
            typed, equals, value = word.partition("=")
            flag = spellings.get(_plain(typed), "") if word.startswith("-") else ""
            action = self._option_string_actions.get(flag)
            if action is None or action.dest in seen or (equals and not value):
                continue
            if action.nargs != 0 and (equals or not following.startswith("--")):
                flag += "=" + (value if equals else following)
            try:
                self.parse_args([flag], args)
            except InputError as error:
                logger.warning("%s is taken for the program's own flag: %s", typed, str(error))
                continue
            is_number = type(getattr(args, action.dest)) in (int, float)
            if not (is_number or isinstance(action, argparse._AppendAction)):
                seen.add(action.dest)
        if args.log_level:
            Log.SetLevel(args.log_level)
        if args.log_file:
            Log.SetFilename(args.log_file)
        return args

    def usage_of(self, title: str, names: Collection[str]) -> str:
        """Help on the flags that set `names`, for a program's epilog."""
        formatter = argparse.HelpFormatter("")
        formatter.start_section(title)
        formatter.add_arguments([action for action in self._actions if action.dest in names])
        formatter.end_section()
        return formatter.format_help() + "\n"


def checked_argv(argv: Any) -> List[str]:
    """As in both libraries, anything but a list counts as an empty one."""
    if not isinstance(argv, (list, tuple)):
        if argv is not None:
            logger.warning("argv is %.100r and no list, so it is ignored.", argv)
        return []
    if not all(isinstance(word, str) for word in argv):
        raise option_error(argv, "argv", "a list of strings")
    return list(argv)


def _plain(flag: str) -> str:
    return flag.lstrip("-").lower().replace("_", "-")
