from django.db import transaction

from fanout_platform import Client
from shop.models import Line, Order


@transaction.atomic
def place_order(products: list[str], tenant: str = "default/default") -> Order:
    """Workers see the fan-out when the order commits, and never if it rolls back."""
    order = Order.objects.create()
    lines = Line.objects.bulk_create(Line(order=order, product=each) for each in products)
    tasks = [
        {"capabilityName": name, "input": line.id}
        for line in lines
        for name in ("shop.pack", "shop.label")
    ]
    order.fanout_id = Client.local(tenant).dispatch(tasks).fanout_id
    order.save()
    return order
