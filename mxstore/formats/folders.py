"""Finds the checkpoint in a model's folder, by Hugging Face's names."""

from __future__ import annotations

import errno
import os

from mxstore.formats import index

SINGLE = "model.safetensors"
INDEX = SINGLE + index.SUFFIX


def checkpoint_in(folder: str) -> str:
    """Returns the path of its index or its model.safetensors. Raises OSError unless it has one."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    found = (
        _usual_in(folder)
        or [name for name in names if name.endswith(".safetensors" + index.SUFFIX)]
        or [name for name in names if name.endswith(index.SUFFIX)]
    )
    if len(found) == 1:
        return os.path.join(folder, found[0])
    reason = "several checkpoints" if found else f"no {SINGLE} and no index of shards"
    choices = found or [name for name in names if name.endswith((".safetensors", ".npz", ".npy"))]
    if choices:
        listed = ", ".join(map(repr, choices[:4])) + (", ..." if len(choices) > 4 else "")
        reason += f" (name a file: {listed})"
    raise OSError(errno.EISDIR, f"Is a directory with {reason}", folder)


def rival_of(path: str) -> str | None:
    """The other checkpoint that `path`'s folder could stand for, if there is one."""
    folder, name = os.path.split(path)
    if name in (SINGLE, INDEX) and len(_usual_in(folder)) == 2:
        return INDEX if name == SINGLE else SINGLE
    return None


def _usual_in(folder: str) -> list[str]:
    found = [name for name in (SINGLE, INDEX) if os.path.lexists(os.path.join(folder, name))]
    if len(found) == 2 and SINGLE in index.shards_named_by(os.path.join(folder, INDEX)):
        return [INDEX]
    return found
