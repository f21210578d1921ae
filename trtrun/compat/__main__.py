"""`python -m trtrun.compat PROGRAM.py [ARGUMENTS]`"""

import os
import runpy
import sys

from trtrun.compat import install
from trtrun.support.terminal import printable

_USAGE = """\
usage: python -m trtrun.compat PROGRAM.py [ARGUMENTS]

Run a program that imports jetson_inference or jetson_utils, on trtrun."""


def main() -> int:
    program = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if program in ("-h", "--help"):
        print(_USAGE)
        return 0 if len(sys.argv) > 1 else 2
    if not os.path.isfile(program):
        print(f"{_USAGE}\n\nerror: there is no file {printable(program)}.", file=sys.stderr)
        return 2
    del sys.argv[0]
    # As for `python PROGRAM.py`, the program's folder stands first in place of the current one.
    if sys.path[0] in ("", os.getcwd()):
        del sys.path[0]
    sys.path.insert(0, os.path.dirname(os.path.realpath(program)))
    install()
    runpy.run_path(program, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
