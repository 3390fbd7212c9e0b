"""Devices, their names, and the table of transfer managers."""
