"""The files that users bring, and those that `fanout map` writes."""
