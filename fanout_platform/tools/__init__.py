"""The client of outside MCP servers, for specialists and for `--tools`."""
