"""Tools for testing code that runs on mxstore."""

from mxstore.testing.faults import fail_allocation

__all__ = ["fail_allocation"]
