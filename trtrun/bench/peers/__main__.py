"""Times trtrun against its peers on a GPU, with every answer checked against ONNX Runtime."""

import argparse
import json
import sys
from pathlib import Path
from typing import Optional, Sequence

from trtrun.bench import plot
from trtrun.bench.peers import chart, page, sections
from trtrun.bench.peers.heat import Result
from trtrun.bench.processes import in_fresh_processes
from trtrun.errors import Error, InputError
from trtrun.support import files
from trtrun.support.terminal import printable

VERSION = 1


def main(argv: Optional[Sequence[str]] = None) -> int:
    """Exits 1 if something failed or answered wrongly."""
    args = _parser().parse_args(argv)
    try:
        if args.load and (args.only or args.json or args.quick):
            raise InputError("--only, --json and --quick serve a new run, not --load.")
        if args.write:
            page.split_at_markers(args.write)  # before the minutes are spent
        if args.plot:
            plot.check(args.plot)
            files.check_target(args.plot)
        results = _load(args.load) if args.load else _run(args)
        text = page.render(results)
        shown = "\n".join(map(printable, text.split("\n")))
        print(shown.encode("ascii", "backslashreplace").decode(), end="")  # in any locale
        if args.write:
            page.replace_marked(args.write, text)
        if args.plot:
            files.write_atomically(args.plot, chart.draw(results, args.plot))
    except Error as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(any(page.faults(results["sections"])))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m trtrun.bench.peers", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--models", type=Path, metavar="DIR", help="the folder of trained models")
    source.add_argument(
        "--load",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="show saved results instead of running; a later file's sections win",
    )
    names = list(sections.SECTIONS)
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--json", type=Path, metavar="FILE", help="saved after each section")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables in this page")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a chart: .png, .svg or .pdf")
    parser.add_argument("--quick", action="store_true", help="small sizes and two rounds")
    parser.add_argument(
        "--patience",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="stop a section that takes longer to get ready, or to be timed (%(default)s)",
    )
    return parser


def _run(args: argparse.Namespace) -> Result:
    if not args.models.is_dir():
        raise InputError(f"--models is {args.models}, which is no folder.")
    machine = in_fresh_processes([(sections.describe_machine,)])[0]
    results = {"version": VERSION, "machine": machine, "quick": args.quick, "sections": {}}

    def save() -> None:
        if args.json:
            files.write_atomically(args.json, json.dumps(results, indent=1).encode())

    save()
    names = list(dict.fromkeys(args.only or sections.SECTIONS))
    for name, result in sections.run_sections(names, args.models, args.quick, args.patience):
        results["sections"][name] = result
        save()
    return results


def _load(paths: Sequence[Path]) -> Result:
    runs = [_read(path) for path in paths]
    for path, run in zip(paths[1:], runs[1:]):
        if (run["machine"], run["quick"]) != (runs[0]["machine"], runs[0]["quick"]):
            raise InputError(f"{path} is from another machine or kind of run than {paths[0]}.")
        runs[0]["sections"].update(run["sections"])
    return runs[0]


def _read(path: Path) -> Result:
    try:
        results = json.loads(path.read_bytes())
        if results["version"] != VERSION:
            raise ValueError(
                f"it has version {results['version']!r}, and this trtrun reads {VERSION}"
            )
        page.render(results)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a file that --json wrote: {error}") from None
    return results


if __name__ == "__main__":
    sys.exit(main())
