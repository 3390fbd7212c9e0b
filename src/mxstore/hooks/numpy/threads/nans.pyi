# Native only: nans.pxd is the interface.
