"""Answers the console's two routes at a cost that follows the changes, not the fleet's size."""
