"""The process that keeps a host's worker processes alive."""

import warnings

# django-q2 says this at its import if a project has no Q_CLUSTER. No timeout of its own is used.
warnings.filterwarnings("ignore", "Retry and timeout are misconfigured", module="django_q")
