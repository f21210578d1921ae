from tests.media.conftest import publishers, server  # noqa: F401
