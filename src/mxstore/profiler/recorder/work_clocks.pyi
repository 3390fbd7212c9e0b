# Native only: work_clocks.pxd is the interface.
