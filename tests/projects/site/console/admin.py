from django.contrib import admin

from console.models import Person

admin.site.site_header = "The team's admin"
admin.site.register(Person)
