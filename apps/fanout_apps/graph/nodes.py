"""The graph's schema, as neomodel classes. Only a process that projects imports it."""

import io

from neo4j import Driver
from neomodel import IntegerProperty, RelationshipTo, StringProperty, StructuredNode, db, get_config


class TenantNode(StructuredNode):
    __abstract_node__ = True

    org_id = StringProperty(db_property="orgId", required=True, index=True)
    workspace_id = StringProperty(db_property="workspaceId", required=True)
    tenant_since = StringProperty(db_property="tenantSince", required=True)


class Capability(TenantNode):
    key = StringProperty(required=True, unique_index=True)
    name = StringProperty(required=True)


class Tool(TenantNode):
    key = StringProperty(required=True, unique_index=True)
    name = StringProperty(required=True)


class Fanout(TenantNode):
    public_id = StringProperty(db_property="publicId", required=True, unique_index=True)
    name = StringProperty()
    depth = IntegerProperty()


class Execution(TenantNode):
    public_id = StringProperty(db_property="publicId", required=True, unique_index=True)
    run_id = StringProperty(db_property="runId")
    fanout_id = StringProperty(db_property="fanoutId")
    capability_name = StringProperty(db_property="capabilityName")
    attempts = IntegerProperty()
    status = StringProperty()
    summary = StringProperty()
    origin_type = StringProperty(db_property="originType")
    origin_id = StringProperty(db_property="originId")
    completed_at = StringProperty(db_property="completedAt")
    sequence = IntegerProperty()

    originated_from = RelationshipTo(Fanout, "ORIGINATED_FROM")
    dispatched = RelationshipTo(Fanout, "DISPATCHED")
    invoked = RelationshipTo(Capability, "INVOKED")
    called = RelationshipTo(Tool, "CALLED_TOOL")


def install_constraints(driver: Driver, database: str | None) -> None:
    get_config().database_name = database
    db.set_connection(driver=driver)
    for node in (Execution, Fanout, Capability, Tool):
        db.install_labels(node, stdout=io.StringIO())  # it prints each rule that exists already
