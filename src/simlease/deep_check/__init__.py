"""`simlease doctor --deep`: one device's whole life on this machine, and a report of it."""
