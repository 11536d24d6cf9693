"""The MCP server. Only `http` needs Django, and only `tools` loads without the SDK."""
