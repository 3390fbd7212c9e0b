# Native only: order_statistics.pxd is the interface.
