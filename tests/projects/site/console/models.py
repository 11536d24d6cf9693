"""The team's app has the name of one of Fanout's, and so have its tags, a template and a file."""

import uuid

from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models


class Person(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=False)

    objects = BaseUserManager()
    USERNAME_FIELD = "email"

    @classmethod
    def make(cls, email, **flags):
        person = cls(email=email, **flags)
        person.set_password("right")
        person.save()
        return person
