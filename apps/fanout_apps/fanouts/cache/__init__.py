"""Reusing outputs, and running equal tasks once."""
