"""Decides which request is next, in the same way for a worker and for a gateway.

Nothing here does I/O or reads a clock. Every input takes `now`, and what it decides collects in
an `Outcome`, which the engine stores before it answers a caller or touches a device.
"""
