"""`simlease mcp`: one agent's devices, as MCP tools on standard input and output."""
