"""The tests that the team had before Fanout."""

import io
import json
import logging
import re
from pathlib import Path

from django.apps import apps
from django.contrib import admin
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.db import connection
from django.test import Client, TestCase, TransactionTestCase
from django.utils import timezone

from console.models import Person


class Logins(TestCase):
    def test_the_login_page(self):
        Person.make("ada@example.com")
        visitor = Client(enforce_csrf_checks=True)
        page = visitor.get("/accounts/login/").text
        [token] = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', page)
        form = {"username": "ada@example.com", "password": "right", "csrfmiddlewaretoken": token}
        assert visitor.post("/accounts/login/", form, follow=True).text == "ADA@EXAMPLE.COM\n"
        assert [each["path"] for each in visitor.cookies.values()] == ["/", "/"]

    def test_the_test_clients_login(self):
        Person.make("ada@example.com")
        assert self.client.login(username="ada@example.com", password="right")

    def test_people_come_and_go(self):
        assert not Person.objects.exists()
        Person.make("ada@example.com").delete()


class Site(TestCase):
    def test_the_admin(self):
        self.client.force_login(Person.make("a@example.com", is_staff=True, is_superuser=True))
        index = self.client.get("/admin/")
        assert "The team&#x27;s admin" in index.text
        assert "/static/admin/css/base.css" in index.text
        assert not re.search("unfold|fanout", index.text, re.I)
        assert [app["app_label"] for app in index.context["app_list"]] == [
            "auth",
            "console",
            "django_q",
        ]
        assert type(admin.site._wrapped) is admin.AdminSite

    def test_files_cookies_logging_and_time(self):
        assert "the team" in Path(finders.find("console/console.css")).read_text()
        assert set(self.client.get("/accounts/login/").cookies) == {"csrftoken"}
        assert not logging.getLogger().handlers
        assert logging.getLogger("django").level == logging.INFO
        assert timezone.get_current_timezone_name() == "Asia/Kathmandu"
        assert type(connection.ops.connection).__module__.startswith("django.db.backends")
        assert not apps.is_installed("axes")

    def test_dumpdata(self):
        Person.make("ada@example.com")
        call_command("dumpdata", stdout=(out := io.StringIO()))
        assert "console.person" in {row["model"] for row in json.loads(out.getvalue())}


class Flushed(TransactionTestCase):
    serialized_rollback = True

    def test_a_commit(self):
        Person.make("ada@example.com")
