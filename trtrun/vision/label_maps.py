"""Class names in structured files: a dataset's data.yaml, JSON, and TensorFlow's label maps."""

import json
import os
import re
import unicodedata
from typing import Any, Dict, Iterable, List, Optional, Tuple

from trtrun.errors import InputError

_MAX_ID = 1_000_000
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*(["{\]]|\[\s*"))')
_YAML = re.compile(r"^names\s*:|\A\s*(\{\s*(\d+|names)\s*:|\[\s*')", re.MULTILINE)
_PBTXT = re.compile(r"^\s*item\s*:?\s*\{", re.MULTILINE)
_PBTXT_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}]|[^\s{}:,;#]+""")
_HOLDERS = ("names", "id2label", "categories", "labels", "classes")  # keys that hold the names


def read_label_map(text: str, path: Any) -> Optional[List[str]]:
    """The names in `text`, each at the index of its id. None if it is in none of these formats."""
    suffix = os.path.splitext(os.fsdecode(path))[1].lower()
    text = re.sub("\r+\n?", "\n", text)
    if suffix == ".json" or (_JSON.match(text) and suffix not in (".yaml", ".yml")):
        content = _parse_json(text, path)
    elif suffix == ".pbtxt" or _PBTXT.search(text):
        content = _parse_pbtxt(text, path)
    elif suffix in (".yaml", ".yml") or _YAML.search(text):
        content = _parse_yaml(text, path)
    else:
        return None
    holder = content if isinstance(content, dict) else {}
    inner = [holder[key] for key in _HOLDERS if isinstance(holder.get(key), (dict, list))]
    names = names_by_id(inner[0] if inner else content, path)
    if inner and str(holder.get("nc", len(names))) != str(len(names)):
        raise InputError(f"{path} says nc: {holder['nc']!s:.20}, but has {len(names)} names.")
    return names


def names_by_id(content: Any, path: Any) -> List[str]:
    """The names in a list or a map, each at the index of its id. An id with no name gets ""."""
    if isinstance(content, dict):
        pairs = list(content.items())
        are_ids = [_is_id(value) for value in content.values()]
        are_text = {type(value) for value in content.values()} == {str}
        if all(are_ids) and not (are_text and any(map(_is_id, content))):
            pairs = [(class_id, name) for name, class_id in pairs]  # as Keras's class_indices
    else:
        pairs = list(enumerate(content)) if isinstance(content, list) else []
    by_id: Dict[int, str] = {}
    for class_id, name in pairs:
        if isinstance(name, dict):  # a COCO category, or a label map's item
            class_id, name = name.get("id"), name.get("display_name") or name.get("name")
        elif isinstance(name, list) and len(name) == 2 and _is_synset(name[0]):
            name = name[1]
        if not _is_id(class_id) or not isinstance(name, str):
            raise _no_names(path, f", but {_shown(class_id)} has {_shown(name)}")
        if int(class_id) in by_id:
            raise InputError(f"{path} gives the id {class_id} twice.")
        by_id[int(class_id)] = unicodedata.normalize("NFC", name.strip())
    if not by_id:
        raise _no_names(path, "")
    return [by_id.get(class_id, "") for class_id in range(max(by_id) + 1)]


def _is_id(value: Any) -> bool:
    is_whole = isinstance(value, (str, int)) and re.fullmatch("[0-9]{1,7}", str(value))
    return bool(is_whole) and int(value) < _MAX_ID


def _is_synset(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"n\d{8}", value))


def _shown(value: Any) -> str:
    """YAML's aliases can make a small file's list too large to print."""
    return f"a {type(value).__name__}" if isinstance(value, (dict, list)) else f"{value!r:.60}"


def _no_names(path: Any, detail: str) -> InputError:
    return InputError(
        f"{path} holds no class names. It takes a list of names, or a map between names and ids "
        f"from 0 to {_MAX_ID - 1}, alone or under the key 'names'{detail}."
    )


def _as_dict(pairs: Iterable[Tuple[Any, Any]], path: Any) -> Dict[Any, Any]:
    """Both parsers would let the last of two equal ids win."""
    content = {}
    for key, value in pairs:
        if _is_id(key) and key in content:
            raise InputError(f"{path} gives the id {key} twice.")
        content[key] = value
    return content


def _parse_json(text: str, path: Any) -> Any:
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _as_dict(pairs, path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _parse_yaml(text: str, path: Any) -> Any:
    import yaml  # slow to import, and few programs need it

    class Loader(yaml.BaseLoader):
        """Reads every value as text, so that classes named "no" or "007" keep their names."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return _as_dict(self.construct_pairs(node, deep), path)

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError, TypeError) as error:
        cause = re.sub(r"\s+", " ", str(error).replace('"<unicode string>", ', ""))
        raise InputError(f"{path} is not valid YAML: {cause:.300}") from None


def _parse_pbtxt(text: str, path: Any) -> List[Dict[str, str]]:
    """The fields of each `item { ... }`, without those of the blocks inside it."""
    items: List[Dict[str, str]] = []
    depth, key = 0, None
    for token in _PBTXT_TOKEN.findall(text):
        if token in ("{", "}"):
            items += [{}] * (depth == 0)
            depth, key = depth + (1 if token == "{" else -1), None
        elif depth == 1 and key is None and token[0] != "#":
            key = token
        elif depth == 1 and token[0] != "#":
            items[-1][str(key)], key = _unescaped(token), None
        if depth < 0:
            break
    if depth:
        raise InputError(f"{path} is not a valid label map: its braces do not match.")
    return items


def _unescaped(token: str) -> str:
    """Protocol Buffers write a string's UTF-8 bytes with C's escapes."""
    if token[0] not in "\"'":
        return token
    escaped = token[1:-1].encode().decode("unicode_escape", "replace")
    return escaped.encode("latin-1", "replace").decode("utf-8", "replace")
