from django.db import migrations

# Whichever statement writes the event, its deliveries commit with it. The lock keeps a webhook from
# being deleted before its rows can be seen. Recorded work is stored as a fan-out, but nobody
# dispatched one.
QUEUE = """
CREATE FUNCTION fanout_queue_webhooks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NOT EXISTS (SELECT FROM fanout_webhook WHERE tenant_id = NEW.tenant_id) THEN RETURN NULL; END IF;
    INSERT INTO fanout_outbox (tenant_id, consumer, keys)
    SELECT tenant_id, 'webhook:' || id, ARRAY[NEW.id] FROM fanout_webhook
    WHERE tenant_id = NEW.tenant_id AND CASE NEW.kind
        WHEN 'agent.execution.finished' THEN 'execution.finished'
        WHEN 'agent.approval.requested' THEN 'approval.requested'
        ELSE (
            SELECT 'fanout.finished' FROM fanout_fanout f
            WHERE id = NEW.fanout_id AND id = root_id AND NOT EXISTS (
                SELECT FROM fanout_capability c
                WHERE c.id = f.capability_ids[1] AND c.name = 'agent.execution.record'))
    END = ANY(events)
    FOR KEY SHARE;
    RETURN NULL;
END $$
"""
TRIGGER = """
CREATE TRIGGER queue_webhooks AFTER INSERT ON fanout_event FOR EACH ROW
WHEN (NEW.kind IN ('agent.subagent.fanout.completed', 'agent.execution.finished', 'agent.approval.requested'))
EXECUTE FUNCTION fanout_queue_webhooks()
"""


class Migration(migrations.Migration):
    dependencies = [("fanout_telemetry", "0001_initial"), ("fanout_fanouts", "0001_initial")]

    operations = [
        migrations.RunSQL([QUEUE, TRIGGER], ["DROP FUNCTION fanout_queue_webhooks CASCADE"])
    ]
