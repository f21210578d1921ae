"""Moving cached plans and timings between like boards, in an export file.

An export is a ZIP file of cache entries and a manifest, which has the format's version and lists
them. An import never uses a member's path: it writes each entry anew, under its checked name.
"""

import json
import logging
import os
import posixpath
import re
import shutil
import zipfile
from typing import Any, List, NamedTuple, Optional, Tuple

from trtrun.backends.selection import choose_device
from trtrun.backends.tensorrt.timings import merge_timings
from trtrun.building import cache
from trtrun.building.recipe import platform
from trtrun.cuda.device import Device
from trtrun.errors import DeviceError, InputError, PlanError
from trtrun.support import board, files
from trtrun.support.units import format_bytes

_log = logging.getLogger(__name__)

IMPORTED, PRESENT, UNFIT, REFUSED = "imported", "present", "unfit", "refused"

_VERSION = 1
_MANIFEST = "trtrun-export.json"
_MAX_MANIFEST_BYTES = 1 << 20
_MAX_ENTRIES = 10_000
_KINDS = ("plan", "timing", "kernels")
# Python unpacks the other methods without a bound on their size.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_PLATFORM = re.compile(r"(?:.*, )?(TensorRT\S* \S+ on (?:no GPU|.* \(SM .*\)))", re.DOTALL)


class Outcome(NamedTuple):
    """What an import did with one entry. `reason` says why it was left out."""

    kind: str
    name: str
    size: int
    note: str
    status: str
    reason: str = ""


def export_cache(path: str) -> List[cache.Entry]:
    """Write the cache's plans and timings to a file. Returns the entries that it holds."""
    files.check_target(path)
    full = os.path.expanduser(path)
    if os.path.isfile(full) and os.path.getsize(full):
        try:
            with _open(path) as archive:
                _read_manifest(archive, path)
        except InputError:
            raise InputError(f"{path} exists, and is no export. Choose another name.") from None
    exported = []
    with files.open_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for entry in cache.entries():
            content = cache.read_file(entry.path.name) if entry.kind in _KINDS else None
            if content:
                with archive.open(entry.path.name, "w", force_zip64=True) as member:
                    member.writelines(cache.encode(entry.path.name, content))
                exported.append(entry)
        if not exported:
            raise InputError(
                f"there is no plan in {files.cache_root()} to export. Run the program once, or "
                "`trtrun build` with its shapes and options."
            )
        names = [entry.path.name for entry in exported]
        manifest = {"version": _VERSION, "board": _board_model(), "entries": names}
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
    return exported


def import_cache(path: str) -> List[Outcome]:
    """Add an export's entries to the cache, if they are whole and fit this board."""
    with _open(path) as archive:
        theirs, names = _read_manifest(archive, path)
        ours = _board_model()
        if theirs and ours and theirs != ours:
            _log.warning(
                "%s comes from '%.100s', but this board is '%s'. A plan that fits both may be "
                "slower than one built here, or need more memory than there is.",
                path,
                theirs,
                ours,
            )
        try:
            device = choose_device("tensorrt")
        except DeviceError as error:
            device = None
            _log.warning("Whether the entries fit this board is not checked: %s", error)
        files.cache_root().mkdir(parents=True, exist_ok=True)
        members = {_name(member): member for member in archive.infolist()}
        return [_import_entry(archive, name, members.get(name), device) for name in names]


def _import_entry(
    archive: zipfile.ZipFile, name: str, member: Optional[zipfile.ZipInfo], device: Optional[Device]
) -> Outcome:
    size = member.file_size if member else 0
    outcome = Outcome(str(cache.kind_of(name)), name, size, "", REFUSED)
    if member is None:
        return outcome._replace(reason="the export lists it, but does not hold it")
    limit = board.total_memory() // 2
    if size > limit:
        reason = f"the limit here is half of the memory, {format_bytes(limit)}"
        return outcome._replace(reason=reason)
    try:
        with archive.open(member) as file:
            content = cache.decode(name, file, size)
    except MemoryError:
        raise
    except Exception:  # a damaged member raises whatever zipfile or zlib meets first
        content = None
    if content is None:
        return outcome._replace(reason="it is damaged: copy the export again")
    outcome = outcome._replace(note=content.note)

    # An earlier release may have cut the note's end off. The key in the entry's name still keeps
    # any other machine from using it.
    built_for = _PLATFORM.fullmatch(content.note)
    if device and built_for and built_for.group(1) != platform(device):
        return outcome._replace(status=UNFIT, reason=f"this board has {platform(device)}")
    own = cache.read_file(name)
    if own and device and outcome.kind == "timing" and own != content:
        try:
            content = content._replace(data=merge_timings(own.data, content.data, device))
        except PlanError as error:
            return outcome._replace(status=UNFIT, reason=str(error).strip())
    elif own:
        return outcome._replace(status=PRESENT)
    free = shutil.disk_usage(str(files.cache_root())).free
    if size > free:
        return outcome._replace(reason=f"the cache's disk has only {format_bytes(free)} free")
    cache.write_file(name, content)
    return outcome._replace(status=IMPORTED)


def _open(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(os.path.expanduser(path))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except Exception:
        raise _no_export(path) from None


def _read_manifest(archive: zipfile.ZipFile, path: str) -> Tuple[Any, List[str]]:
    """Check that the archive is an export. Return its board's model and its entries' names."""
    if any(m.compress_type not in _METHODS or m.flag_bits & 1 for m in archive.infolist()):
        raise InputError(
            f"{path} is encrypted, or compressed by another method than ZIP's usual one. "
            "Import the file that `trtrun cache export` wrote."
        )
    try:
        (member,) = (m for m in archive.infolist() if _name(m) == _MANIFEST)
        with archive.open(member) as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
        version, names = manifest["version"], manifest.get("entries")
    except Exception:
        raise _no_export(path) from None
    if version != _VERSION:
        raise InputError(
            f"{path} is an export of version {version!r:.20}, but this trtrun reads version "
            f"{_VERSION}. Upgrade trtrun."
        )
    if not isinstance(names, list) or any(cache.kind_of(str(n)) not in _KINDS for n in names):
        raise _no_export(path)
    if len(names) > _MAX_ENTRIES:
        raise InputError(f"{path} lists {len(names)} entries, but the limit is {_MAX_ENTRIES}.")
    return manifest.get("board"), names


def _no_export(path: str) -> InputError:
    return InputError(
        f"{path} is no file from `trtrun cache export`, or it was cut short or changed on the way."
    )


def _name(member: zipfile.ZipInfo) -> str:
    """A member's file name. An export that was unpacked and zipped again has a folder before it."""
    return posixpath.basename(member.filename.replace("\\", "/"))


def _board_model() -> Optional[str]:
    described = board.describe()
    return described.model if described else None
