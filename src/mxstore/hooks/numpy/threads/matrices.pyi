# Native only: matrices.pxd is the interface.
