#!/usr/bin/env bash
# Installs what the demo needs, and runs it. Arguments go to `trtrun demo`, such as a photo.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$(bash "$root/.ci/setup" demo)
exec "$python" -m trtrun demo "$@"
