"""The host's gate, which lives as long as the process."""

from mxstore.allocators.gate import Gate
from mxstore.allocators.pool import PoolAllocator
from mxstore.allocators.system import SystemAllocator

SYSTEM_PRIORITY = 10

host_gate = Gate(PoolAllocator())
registry = host_gate.registry
registry.register("system", SYSTEM_PRIORITY, SystemAllocator())
