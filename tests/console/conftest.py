import os
import shutil

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client as Visitor

from fanout_apps.console.models import Membership

PASSWORD = "a long and unusual phrase"

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# After a download, Firefox would open a panel that takes the focus from the page.
NO_PANEL = {"browser.download.alwaysOpenPanel": False, "browser.download.panel.shown": True}
# Debian's package of each, and how it is launched. A stock Firefox is driven over WebDriver BiDi.
BROWSERS = {
    "chromium": ("chromium", {"args": QUIET}),
    "firefox": ("firefox-esr", {"channel": "moz-firefox", "firefox_user_prefs": NO_PANEL}),
}
both_browsers = pytest.mark.parametrize("browser_name", BROWSERS)


@pytest.fixture
def visit(database):
    """Makes a member of staff, and gives a test client that is logged in as them."""

    def logged_in(name, *tenants, superuser=False, **permissions):
        user = User.objects.create(username=name, is_staff=True, is_superuser=superuser)
        for tenant in tenants:
            Membership.objects.create(user=user, organization=tenant.organization, **permissions)
        visitor = Visitor()
        visitor.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return visitor

    return logged_in


@pytest.fixture
def operator(visit, tenant):
    return visit("operator", tenant, operate=True, approve=True, manage=True)


@pytest.fixture
def browser_name():
    """`both_browsers` gives a test each name in turn."""
    return "chromium"


@pytest.fixture
def browser(browser_name, monkeypatch):
    from playwright.sync_api import expect, sync_playwright

    package, options = BROWSERS[browser_name]
    variable = browser_name.upper()
    program = os.environ.get(variable) or shutil.which(package) or shutil.which(browser_name)
    if not program:
        pytest.skip(f"Install {package} (apt-get install {package}), or name it in {variable}.")
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps a loop in this thread
    expect.set_options(timeout=45_000)
    with sync_playwright() as playwright:
        launched = getattr(playwright, browser_name).launch(executable_path=program, **options)
        yield launched
        connection.close()  # under a running loop, Django has given this thread another connection
        launched.close()


@pytest.fixture
def browse(database, browser):
    """Gives the browser's page at a console's URL, logged in as a superuser."""
    from playwright.sync_api import expect

    User.objects.create_superuser("operator", password=PASSWORD)
    faults = []

    def logged_in(url, **options):
        page = browser.new_page(base_url=url, viewport={"width": 1440, "height": 900}, **options)
        page.faults = faults
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(url) or faults.append(r.url))
        page.on("response", lambda r: r.status < 404 or faults.append((r.status, r.url)))
        page.goto(f"{url}/")
        page.get_by_label("Username").fill("operator")
        page.get_by_label("Password").first.fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#attention")).to_be_visible()
        return page

    yield logged_in
    assert faults == []


@pytest.fixture
def page(processes, browse):
    """A browser, logged in as a superuser to a real web process."""
    server = processes.server()
    page = browse(server.url)
    page.server = server
    return page
