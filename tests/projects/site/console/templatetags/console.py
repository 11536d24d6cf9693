from django import template

register = template.Library()
register.filter("shouted", lambda text: text.upper())
