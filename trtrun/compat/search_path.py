"""Where the two libraries look for a model, a label file or an image that is given by name."""

import os
from typing import Any

FOLDERS = ("", "/usr/local/bin", "/usr/local", "/opt", "images", "/usr/local/bin/images")


def located(name: Any) -> Any:
    """The first file of that name in `FOLDERS`, or else `name` as it is, for its reader's error."""
    paths = [os.path.join(folder, name) for folder in FOLDERS] if isinstance(name, str) else []
    return next(filter(os.path.isfile, paths), name)
