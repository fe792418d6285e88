"""A worker's decisions: which device serves which request. Like `core`, it does no I/O."""
