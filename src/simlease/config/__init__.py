"""Reading, checking and editing config.toml. `home` imports only the standard library."""
