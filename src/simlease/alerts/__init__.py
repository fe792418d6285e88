"""Sends chosen events to webhooks, at least once each, from a worker or a gateway."""
