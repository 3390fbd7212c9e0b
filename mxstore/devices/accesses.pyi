# Native only: accesses.pxd is the interface.
