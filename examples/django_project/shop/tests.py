from django.test import TestCase

from fanout_platform import Client, admin
from fanout_platform.testing import Harness
from shop.models import Line, Order
from shop.orders import place_order


class Capabilities(TestCase):
    def setUp(self):
        self.line = Line.objects.create(order=Order.objects.create(), product="tea")

    def test_packing_marks_the_line(self):
        assert Harness().call("shop.pack", self.line.id) == "Packed tea"
        assert Line.objects.get().packed

    def test_a_label_names_the_product(self):
        assert Harness().call("shop.label", self.line.id) == "Labelled tea"


class Orders(TestCase):
    @classmethod
    def setUpTestData(cls):
        admin.create_tenant("default/default")
        admin.publish_capabilities()

    def test_each_line_is_packed_and_labelled(self):
        order = place_order(["tea", "jam"])
        assert Client.local().status(order.fanout_id).total_children == 4
