"""Parts of the product that only some seeds use, each with its callers, faults and checks."""
