"""The `trtrun` command: choose a subcommand, run it, and turn its errors into messages."""

import argparse
import contextlib
import difflib
import importlib
import logging
import sys
from typing import Any, List, Optional, Sequence

from trtrun import __version__
from trtrun.cli import output, trtexec_flags
from trtrun.errors import Error

COMMANDS = {
    "demo": "classify a photo at several sizes with a downloaded model",
    "inspect": "show a model's or a plan's inputs, outputs, dynamic dims and profiles",
    "build": "build a TensorRT plan from an ONNX model, or write its profile file",
    "run": "run a model on .npy or .npz files",
    "verify": "compare an engine's outputs with ONNX Runtime's",
    "bench": "measure latency and throughput",
    "tune": "turn recorded traffic into a profile file",
    "cache": "list or clear the cached plans, or move them to another board",
    "doctor": "check this machine's set-up and say how to mend it",
    "segnet": "segment images, video or a camera",
    "detectnet": "detect objects in images, video or a camera",
    "posenet": "find poses in images, video or a camera",
    "imagenet": "classify images, video or a camera",
    "depthnet": "estimate depth in images, video or a camera",
    "ros2": "run any of those five as a ROS 2 node",
}
USAGE_ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

_log = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and answers a mistake without pages of usage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"allow_abbrev": False, **options})

    def error(self, message: str) -> Any:
        message = output.format_message(message)
        self.exit(USAGE_ERROR, f"{self.prog}: error: {message}\nSee '{self.prog} --help'.\n")

    def refuse(self, word: str) -> None:
        if not word.startswith("-"):
            self.error(f"unexpected argument '{word}'.")
        flag = word.split("=")[0]
        self.error(f"unrecognized flag {flag}.{_suggest(flag, list(self._option_string_actions))}")


def main(argv: Optional[Sequence[str]] = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    with _ExitCode() as outcome, output.safe_streams():
        name = _choose_command(words)
        words.remove(name)
        command = importlib.import_module(f"trtrun.cli.{name}")
        if hasattr(command, "network_options"):
            from trtrun.cli.photo_check import with_verify  # here, as it imports trtrun.vision

            command = with_verify(command, name)
        with contextlib.redirect_stdout(output.PrintableStream(sys.stdout)):
            outcome.code = _run(command, words, f"trtrun {name}", COMMANDS[name])
    return outcome.code


def run_command(command: Any, argv: Sequence[str], prog: str) -> int:
    """Run a program that has `add_arguments` and `run`, such as a sample, as a command is run."""
    with _ExitCode() as outcome, output.safe_streams():
        outcome.code = _run(command, list(argv), prog, command.__doc__)
    return outcome.code


class _ExitCode:
    """Turns the ways in which a program is cut short into a code."""

    code = USAGE_ERROR

    def __enter__(self) -> "_ExitCode":
        return self

    def __exit__(self, kind: Any, error: Optional[BaseException], traceback: Any) -> bool:
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            self.code = error.code  # argparse's way to end after --help or a mistake
        elif isinstance(error, KeyboardInterrupt):
            self.code = INTERRUPTED
        elif isinstance(error, BrokenPipeError):
            self.code = BROKEN_PIPE
        else:
            return False
        return True


def _run(command: Any, argv: List[str], prog: str, description: Optional[str]) -> int:
    parser = _Parser(prog=prog, description=description)
    _add_verbosity(parser)
    command.add_arguments(parser)
    if hasattr(command, "prepare_argv"):
        argv = command.prepare_argv(parser, argv)
    argv, notes = trtexec_flags.sift(parser, argv)
    args = _parse(parser, argv)
    with output.show_logs(args.verbose):
        for note in notes:
            _log.warning("%s", note)
        try:
            code = command.run(args)
            sys.stdout.flush()
            return code
        except BrokenPipeError:
            raise
        except (Error, OSError, MemoryError) as error:
            _log.debug("The error came from here:", exc_info=True)
            message = output.format_message(str(error) or "out of memory.")
            print(f"{prog}: error: {message}", file=sys.stderr)
            return USAGE_ERROR


def _choose_command(argv: List[str]) -> str:
    parser = _Parser(
        prog="trtrun",
        usage="trtrun [-v] COMMAND [ARGUMENTS]",
        description="Run ONNX models with dynamic shapes on TensorRT.\n\ncommands:\n"
        + "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items()),
        epilog="'trtrun COMMAND --help' shows a command's arguments.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"trtrun {__version__}")
    _add_verbosity(parser)
    name = next((word for word in argv if not word.startswith("-")), None)
    _, unknown = parser.parse_known_args(argv[: argv.index(name)] if name else argv)
    if unknown:
        parser.error(f"a command comes before {unknown[0]}, as in 'trtrun build {unknown[0]}'.")
    if name not in COMMANDS:
        if name in (None, "help"):
            parser.print_help(sys.stdout if name else sys.stderr)
            parser.exit(0 if name else USAGE_ERROR)
        parser.error(f"there is no command '{name}'.{_suggest(str(name), list(COMMANDS))}")
    return str(name)


def _parse(parser: _Parser, argv: List[str]) -> argparse.Namespace:
    args, unknown = parser.parse_known_args(argv)
    flags = [word for word in unknown if word.startswith("-")]
    if unknown and not flags:
        # argparse fills optional positionals at the first flag, and then has no room for the rest.
        words = _positionals_first(parser, argv)
        args, unknown = parser.parse_known_args(words)
    if unknown:
        parser.refuse((flags or unknown)[0])
    return args


def _positionals_first(parser: _Parser, argv: List[str]) -> List[str]:
    positionals: List[str] = []
    rest: List[str] = []
    wanted = 0  # how many more words belong to the last flag
    for word in argv:
        action = parser._option_string_actions.get(word)
        if action:
            counts = {None: 1, "?": 1, "*": len(argv), "+": len(argv)}
            wanted = action.nargs if isinstance(action.nargs, int) else counts[action.nargs]
            rest.append(word)
        elif wanted or word.startswith("-"):
            wanted = 0 if word.startswith("--") else max(wanted - 1, 0)
            rest.append(word)
        else:
            positionals.append(word)
    return positionals + rest


def _add_verbosity(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="log more; -vv logs everything"
    )
    # Python 3.6 does not split joined letters once abbreviations are off.
    parser.add_argument(
        "-vv", dest="verbose", action="store_const", const=2, help=argparse.SUPPRESS
    )


def _suggest(word: str, choices: Sequence[str]) -> str:
    by_lower = {choice.lower().lstrip("-"): choice for choice in choices}
    close = difflib.get_close_matches(word.lower().lstrip("-")[:100], by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
