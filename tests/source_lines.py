"""Lets a test name its own lines."""

import sys


def this_line():
    return sys._getframe(1).f_lineno


def held(usage):
    """The bytes of each site of a profile's peak or live blocks, by the line's text."""
    return {site.source: site.nbytes for site in usage.sites}
