"""Runs one agent-device daemon for each hosted lease."""
