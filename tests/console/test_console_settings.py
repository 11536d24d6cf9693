import subprocess
import sys

import httpx2
from django.contrib.auth.models import User
from django.test import Client as Visitor

PASSWORD = "a long and unusual phrase"


def log_in(username, password, **options):
    form = {"username": username, "password": password}
    return Visitor().post("/admin/login/", form, **options)


def test_logins_are_limited_for_one_name_at_one_address(database, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    for name in ("first", "second"):
        User.objects.create_superuser(name, password=PASSWORD)
    assert [log_in("first", "wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "Too many failed logins" in log_in("first", PASSWORD).text
    assert log_in("second", PASSWORD).url == "/admin/"


def test_cookies_that_are_set_over_https_are_secure(database):
    User.objects.create_superuser("root", password=PASSWORD)
    for secure in (True, False):
        cookies = log_in("root", PASSWORD, secure=secure).cookies
        assert {name: bool(each["secure"]) for name, each in cookies.items()} == {
            "fanout_csrf": secure,
            "fanout_session": secure,
        }


def test_a_server_behind_https_needs_no_collectstatic(processes):
    url = processes.server(FANOUT_HTTPS=1).url
    proxied = {"X-Forwarded-Proto": "https"}
    login = httpx2.get(f"{url}/admin/login/", headers=proxied)
    assert "Secure" in login.headers["Set-Cookie"]
    assert "Strict-Transport-Security" in login.headers
    for file in ("console/console.css", "unfold/css/styles.css"):
        assert httpx2.get(f"{url}/admin/static/{file}", headers=proxied).status_code == 200
    assert httpx2.get(f"{url}/admin/login/").headers["Location"].startswith("https://")
    assert httpx2.get(f"{url}/readyz", headers={"Host": "10.0.0.7"}).status_code == 200


def test_a_superuser_adds_staff_and_no_form_edits_work(tenant, visit):
    root = visit("root", superuser=True)
    form = {"username": "new", "password1": PASSWORD, "password2": PASSWORD}
    [memberships] = root.get("/admin/auth/user/add/").context["inline_admin_formsets"]
    inline = {"TOTAL_FORMS": 1, "INITIAL_FORMS": 0, "0-organization": tenant.organization_id}
    form |= {f"{memberships.formset.prefix}-{name}": value for name, value in inline.items()}
    root.post("/admin/auth/user/add/", form)
    member = Visitor()
    member.post("/admin/login/", {"username": "new", "password": PASSWORD})
    assert "acme/prod" in member.get("/admin/tenants/").text
    apps = root.get("/admin/auth/user/").context["available_apps"]
    assert [app["app_label"] for app in apps] == ["auth"]


def test_workers_and_commands_do_not_load_the_pages(postgres):
    code = (
        "import django, sys; django.setup();"
        "print([m for m in sys.modules if m == 'unfold.sites' or 'console.views' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
