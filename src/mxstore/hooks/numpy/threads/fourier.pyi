# Native only: fourier.pxd is the interface.
