# Native only: plan.pxd is the interface.
