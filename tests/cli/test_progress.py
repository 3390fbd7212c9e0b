import io
from unittest.mock import Mock

import pytest
from rich.console import Console
from rich.progress import Progress

from mxstore.cli.progress import showing


def test_ctrl_c_during_a_bars_first_frame_restores_the_cursor(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=io.StringIO(), force_terminal=True)
    bar = Progress(console=console, auto_refresh=False)
    bar.get_renderables = Mock(side_effect=[KeyboardInterrupt, *[["bar"]] * 9])
    with pytest.raises(KeyboardInterrupt), showing(bar):
        pytest.fail("the first frame was not drawn")
    assert console.file.getvalue().endswith("\x1b[?25h")
