"""Fuzz targets for everything that mxstore parses. `__main__.py` says how to run them."""
