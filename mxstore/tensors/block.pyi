# Native only: block.pxd is the interface.
