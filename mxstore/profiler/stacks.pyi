from collections.abc import Iterable

class StackTable:
    def __init__(self, folders: Iterable[tuple[str, int]], publicly: bool = False) -> None: ...
