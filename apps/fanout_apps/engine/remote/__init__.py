"""A worker that has no database, and works for one tenant over HTTP."""
