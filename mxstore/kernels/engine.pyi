from typing import Any

from numpy.typing import NDArray

def copy_array(dst: NDArray[Any], src: NDArray[Any]) -> None: ...
