"""`fanout demo`: a real job, a real crash, and what the caller is spared."""
