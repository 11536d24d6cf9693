"""The settings of the console: its address, look, files and cookies, and its limit on logins."""

import os
import re
from datetime import timedelta

from fanout_platform.defaults import API_PATHS
from fanout_platform.errors import FanoutError

_prefix = ("/" + os.environ.get("FANOUT_PATH_PREFIX", "").strip("/")).rstrip("/")
# If it began as one of Fanout's own paths does, a stripped request could not be told from another.
if not re.fullmatch(
    r"(?!/(admin|v1|mcp|metrics|healthz|readyz)(/|$))(/[\w-]+)*", _prefix, re.ASCII
):
    raise FanoutError(
        "invalid_setting",
        "FANOUT_PATH_PREFIX must be a path such as /fanout, of letters, digits, - and _. It cannot "
        "start with /admin, /v1, /mcp, /metrics, /healthz or /readyz.",
    )
FORCE_SCRIPT_NAME = _prefix or None

# Probes and programs inside the network call the API over plain HTTP, and follow no redirect.
SECURE_REDIRECT_EXEMPT = ["^" + f"{_prefix}{API_PATHS}".removeprefix("/")]

STATIC_URL = f"{_prefix}/admin/static/"
SERVESTATIC_USE_FINDERS = True  # straight from the installed packages, with no collectstatic

# Cookies are shared by every port of a host, so these must not clash with another Django site's.
SESSION_COOKIE_NAME = "fanout_session"
CSRF_COOKIE_NAME = "fanout_csrf"
# Settings that extend these may add pages with logins and forms anywhere.
_is_extended = os.environ.get("DJANGO_SETTINGS_MODULE") != "fanout_platform.settings"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = f"{_prefix}/" if _is_extended else f"{_prefix}/admin/"
CSRF_COOKIE_HTTPONLY = True
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

if os.environ.get("FANOUT_HTTPS", "").lower() not in ("", "0", "false", "no"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # HSTS for subdomains, and its preloading, bind a whole domain, so they are left to its owner.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTHENTICATION_BACKENDS = [
    "fanout_apps.console.lockouts.Lockouts",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{rule}Validator"}
    for rule in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# Either alone would let a stranger lock out the operator, or everyone behind one proxy.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_FORM_FIELD = "username"  # Django's forms call it that for any user model
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "locked_out.html"
AXES_ENABLE_ADMIN = False
AXES_VERBOSE = False

UNFOLD = {
    "SITE_TITLE": "Fanout",
    "SITE_HEADER": "Fanout",
    "SITE_URL": None,
    "SITE_ICON": f"{STATIC_URL}console/icon.svg",
    "SITE_FAVICONS": [{"rel": "icon", "href": f"{STATIC_URL}console/icon.svg"}],
    "STYLES": [f"{STATIC_URL}console/console.css"],
    "SIDEBAR": {"navigation": "fanout_apps.console.navigation.sidebar"},
    "COLORS": {"primary": {"400": "#818cf8", "500": "#818cf8", "600": "#4f46e5", "700": "#4338ca"}},
}
