from django.db import models


class Order(models.Model):
    fanout_id = models.TextField()


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    product = models.TextField()
    packed = models.BooleanField(default=False)
