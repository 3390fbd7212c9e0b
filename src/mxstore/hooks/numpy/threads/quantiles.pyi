from typing import Any

def partition(
    array: Any, /, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any: ...
