"""Django's database backend for Fanout's own database."""
