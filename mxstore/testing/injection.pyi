from mxstore.allocators.gate import Gate
from mxstore.allocators.watchers import Watcher

class Injection(Watcher):
    def __init__(self, gate: Gate, nth: int) -> None: ...
