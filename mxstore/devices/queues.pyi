from collections.abc import Callable

from typing_extensions import Self, disjoint_base

from mxstore.devices.link import Link
from mxstore.kernels.engine import PreparedCopy

idle_handlers: list[Callable[[], None]]

@disjoint_base
class Task:
    copy: PreparedCopy | None
    work: Callable[[], object] | None
    source_link: Link | None
    destination_link: Link | None
    link_nbytes: int
    on_done: Callable[[int, int], None] | None
    def __new__(cls, label: str) -> Self: ...
    @property
    def label(self) -> str: ...
    @property
    def queue(self) -> Queue: ...

@disjoint_base
class Queue:
    def __new__(cls, name: str, device_name: str, explicit: bool) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def device_name(self) -> str: ...
    @property
    def last(self) -> Task | None: ...
    def drop(self) -> None: ...

def close() -> None: ...
