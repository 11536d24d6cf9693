from django.db import models


class Receipt(models.Model):
    line_id = models.BigIntegerField(unique=True)
    product = models.TextField()
