"""The job of `fanout map`: following it, finding it again, and reporting it."""
