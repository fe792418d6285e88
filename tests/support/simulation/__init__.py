"""A fleet of real daemons in virtual time, under faults that come from one seed.

The product runs from `daemon.daemon.Daemon` down. Only its edges are simulated: event loops and
clocks (`timeline`), sockets (`network`), disks and the shared store (`storage`), devices and the
processes that reach them (`devices`), and the callers (`agents`, `operators`). `edges` puts them in
place. `checker` holds the safety checks, and `leftovers` what must be gone at the end.
"""
