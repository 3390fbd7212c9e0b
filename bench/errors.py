"""The one way in which a benchmark refuses to give a figure."""


class BenchError(Exception):
    """A measurement could not be made, or would not mean what its label says."""
