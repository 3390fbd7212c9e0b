# Native only: rows.pxd is the interface.
