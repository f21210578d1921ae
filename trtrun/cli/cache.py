"""trtrun cache: list, clear, export or import the cached plans, timings and kernels."""

import argparse
import collections
import time
from typing import Any, Dict, List, Sequence

from trtrun.building import cache, transfer
from trtrun.cli import output
from trtrun.errors import InputError
from trtrun.support import files
from trtrun.support.tables import format_table
from trtrun.support.units import format_bytes

_TRANSFERS = ("export", "import")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear", *_TRANSFERS), default="list")
    parser.add_argument("file", nargs="?", metavar="FILE", help="the file to export to or import")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if args.action in _TRANSFERS and args.file is None:
        raise InputError(f"{args.action} needs a file: trtrun cache {args.action} plans.zip")
    if args.action not in _TRANSFERS and args.file is not None:
        raise InputError(f"{args.action} takes no file: it covers the whole cache.")
    if args.action == "import":
        return _import(args)
    folder = files.cache_root()
    if args.action == "export":
        key, entries = "exported", transfer.export_cache(args.file)
        heading = f"Exported {_total(entries)} to {args.file}"
    elif args.action == "clear":
        key, entries = "removed", cache.clear()
        heading = f"Removed {_total(entries)} from {folder}"
    else:
        key, entries = "entries", cache.entries()
        heading = f"{_total(entries)} in {folder}"
    if args.json:
        _print_json(key, [dict(entry._asdict(), path=str(entry.path)) for entry in entries])
        return 0
    print(heading)
    if entries and args.action != "clear":
        rows = [[e.kind, format_bytes(e.size), _date(e.written), e.note] for e in entries]
        print("\n".join(format_table(rows)))
    return 0


def _import(args: argparse.Namespace) -> int:
    outcomes = transfer.import_cache(args.file)
    counts = collections.Counter(outcome.status for outcome in outcomes)
    if args.json:
        _print_json("entries", [outcome._asdict() for outcome in outcomes])
    else:
        imported = [outcome for outcome in outcomes if outcome.status == transfer.IMPORTED]
        print(f"Imported {_total(imported)} into {files.cache_root()}")
        for o in outcomes:
            cells = [f"{o.status:8}", f"{o.kind:7}", f"{format_bytes(o.size):9}", o.note or o.name]
            print(*format_table([cells]), sep="\n")
            if o.reason:
                print(*format_table([[f"Left out: {o.reason.rstrip('.')}."]], indent=" " * 12))
    is_useful = counts[transfer.IMPORTED] or counts[transfer.PRESENT]
    return 0 if is_useful and not counts[transfer.REFUSED] else 1


def _print_json(key: str, entries: List[Dict[str, Any]]) -> None:
    size = sum(entry["size"] for entry in entries)
    output.print_json({"folder": str(files.cache_root()), "size": size, key: entries})


def _total(entries: Sequence[Any]) -> str:
    size = format_bytes(sum(entry.size for entry in entries))
    return f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {size},"


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
