"""Rows that tests need. Fan-outs and runs come from real dispatches, which keep their counters."""

import uuid

import factory
from factory.django import DjangoModelFactory


class OrganizationFactory(DjangoModelFactory):
    class Meta:
        model = "fanout_tenants.Organization"

    name = factory.Sequence("org{}".format)

    class Params:
        roomy = factory.Trait(width=100_000, depth=10, descendants=1_000_000)


class TenantFactory(DjangoModelFactory):
    class Meta:
        model = "fanout_tenants.Tenant"

    organization = factory.SubFactory(OrganizationFactory)
    name = factory.LazyAttributeSequence(lambda tenant, n: f"{tenant.organization.name}/space{n}")


class WorkerFactory(DjangoModelFactory):
    """A worker's row, with no process behind it."""

    class Meta:
        model = "fanout_fanouts.Worker"

    id = factory.LazyFunction(uuid.uuid4)
    name = factory.Sequence("host:{}".format)
    capability_ids = factory.LazyFunction(list)
    slots = 100
