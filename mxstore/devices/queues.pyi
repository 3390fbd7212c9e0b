from collections.abc import Callable

from mxstore.devices.link import Link
from mxstore.kernels.engine import PreparedCopy

idle_handlers: list[Callable[[], None]]

class Task:
    copy: PreparedCopy | None
    work: Callable[[], object] | None
    source_link: Link | None
    destination_link: Link | None
    link_nbytes: int
    on_done: Callable[[int, int], None] | None
    def __init__(self, label: str) -> None: ...
    @property
    def label(self) -> str: ...
    @property
    def queue(self) -> Queue: ...

class Queue:
    def __init__(self, name: str, device_name: str, explicit: bool) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def device_name(self) -> str: ...
    @property
    def last(self) -> Task | None: ...
    def drop(self) -> None: ...

def close() -> None: ...
