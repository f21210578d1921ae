"""trtrun cache: list or clear the cached plans, timings and kernels."""

import argparse
import time

from trtrun.building import cache
from trtrun.cli import output
from trtrun.support import files
from trtrun.support.tables import format_table
from trtrun.support.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    is_clearing = args.action == "clear"
    entries = cache.clear() if is_clearing else cache.entries()
    folder, size = files.cache_root(), sum(entry.size for entry in entries)
    if args.json:
        listed = [dict(entry._asdict(), path=str(entry.path)) for entry in entries]
        key = "removed" if is_clearing else "entries"
        output.print_json({"folder": str(folder), "size": size, key: listed})
        return 0
    total = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {format_bytes(size)},"
    print(f"Removed {total} from {folder}" if is_clearing else f"{total} in {folder}")
    if entries and not is_clearing:
        rows = [[e.kind, format_bytes(e.size), _date(e.written), e.note] for e in entries]
        print("\n".join(format_table(rows)))
    return 0


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
