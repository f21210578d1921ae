"""Reading and writing the versioned JSON that profile files and traffic files share."""

import json
import os
from typing import Any, Dict, List, Mapping, Sequence, Tuple

from trtrun.errors import InputError
from trtrun.shapes import limits
from trtrun.support import files, text_files

VERSION = 1


def read_document(path: Any, kind: str, keys: Sequence[str]) -> Dict[str, Any]:
    """Read a file whose format is "trtrun-`kind`", and which may have these top-level `keys`."""
    label = os.fsdecode(path)
    data = text_files.read_bytes(path, f"{kind} file", limits.MAX_FILE_BYTES)
    try:
        # Given bytes, it finds BOMs and UTF-16 by itself.
        document = json.loads(data, object_pairs_hook=_without_repeats, parse_float=_number)
    except UnicodeError:
        raise InputError(f"{label} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos :].split("\n")[0].strip()
        where = f"at {rest[:40]!r}" if rest else "where it ends" if data else "as it is empty"
        raise InputError(
            f"{label} is not a valid JSON {kind} file: {error}, {where}. JSON takes no comments, "
            "single quotes or comma after a last item."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not a valid JSON {kind} file: {error}.") from None

    header = {k.lower(): v for k, v in document.items()} if isinstance(document, dict) else {}
    found, expected = header.get("format"), f"trtrun-{kind}"
    if not isinstance(found, str) or found.lower() != expected:
        hint = " 'trtrun tune' turns it into one." if found == "trtrun-traffic" else ""
        raise InputError(
            f'{label} is not a {kind} file, which begins {{"format": "{expected}", '
            f'"version": {VERSION}, ...}}.{hint}'
        )
    version = header.get("version")
    if version != VERSION or isinstance(version, bool):
        way_out = "Upgrade trtrun" if isinstance(version, int) and version > 1 else "Correct it"
        raise InputError(
            f'{label} has "version": {json.dumps(version):.40}, but this trtrun reads version '
            f"{VERSION}. {way_out}."
        )
    return read_object(document, label, ("format", "version", *keys))


def read_object(value: Any, what: str, keys: Sequence[str]) -> Dict[str, Any]:
    """Return a JSON object with its keys in lower case, and refuse any that is not in `keys`."""
    choices = ", ".join(f'"{key}"' for key in keys)
    if not isinstance(value, dict):
        raise InputError(f"{what} is {value!r:.100}, but it takes an object with {choices}.")
    result: Dict[str, Any] = {}
    for key, item in value.items():
        if key.lower() not in keys:
            raise InputError(f'{what} has the key "{key:.100}", but it takes only {choices}.')
        if key.lower() in result:
            raise InputError(f'{what} has the key "{key.lower()}" twice. Remove one.')
        result[key.lower()] = item
    return result


def write_document(path: Any, kind: str, content: Mapping[str, Any]) -> None:
    """Write the file atomically, with each object of a list on a line of its own."""
    lines = []
    for key, value in {"format": f"trtrun-{kind}", "version": VERSION, **content}.items():
        text = json.dumps(value)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            text = "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        lines.append(f'  "{key}": {text}')
    files.write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode("ascii"))


def _number(text: str) -> Any:
    """Read a whole float as an int, since Matlab and NumPy write a size as 224.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_repeats(pairs: List[Tuple[str, Any]]) -> Dict[str, Any]:
    result: Dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f'the key "{key:.100}" appears twice in one object')
        result[key] = value
    return result
