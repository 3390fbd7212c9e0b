"""Devices, their names, and the table of transfer managers."""

from mxstore.devices import interpreter  # noqa: F401  (It makes its name known.)
