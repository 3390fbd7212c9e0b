"""Finds platforms that have not been imported yet."""

from __future__ import annotations

import importlib

from mxstore.errors import DeviceError

ENTRY_POINTS = "mxstore.platforms"
_BUILT_IN = ("host", "interpreter", "shared")


def load_platform(platform: str) -> None:
    """Imports the module that registers `platform`, if mxstore or an installed package has one."""
    importlib.import_module("mxstore.platforms")
    if platform in _BUILT_IN:
        return
    from importlib.metadata import entry_points  # Late, since it is slow to import.

    for entry in entry_points(group=ENTRY_POINTS, name=platform):
        try:
            entry.load()
        except Exception as error:
            raise DeviceError(
                f"cannot load platform {platform!r} from {entry.value}: {error!r}"
            ) from error
