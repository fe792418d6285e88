"""A CDP endpoint that leases a browser on demand, for `simlease cdp` and for /v1/cdp."""
