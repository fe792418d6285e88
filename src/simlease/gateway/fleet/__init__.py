"""A gateway's decisions: which worker serves which request. Like `core`, it does no I/O."""
