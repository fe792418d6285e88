"""Records leases, and keeps the recordings. See docs/recordings.md."""
