"""Runs a scheduler inside a daemon: stores its decisions, and answers callers about requests."""
