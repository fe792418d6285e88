"""Tries every order of events in a small fleet. docs/exhaustive-search.md gives the method."""
