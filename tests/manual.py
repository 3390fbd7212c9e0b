"""The Python examples in docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
