from typing import Any

def accumulate(
    ufunc: Any, given: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any: ...
