"""Where a daemon keeps its records and events: its own database, or a store that gateways share."""
