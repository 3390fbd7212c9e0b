from typing_extensions import disjoint_base

# accesses.pxd is the interface.
@disjoint_base
class Access: ...
