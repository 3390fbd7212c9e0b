"""Programs as their users write them. None knows which allocator it runs on.

A workload is a function that imports what it needs, builds its inputs and returns a step. Every
call of a step does the same work and returns the same array.
"""
