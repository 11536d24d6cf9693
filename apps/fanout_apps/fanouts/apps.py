from django.apps import AppConfig


class FanoutsConfig(AppConfig):
    name = "fanout_apps.fanouts"
    label = "fanout_fanouts"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Work"

    def ready(self) -> None:
        from fanout_apps.fanouts import catalog, dispatch, events, jobs
        from fanout_apps.fanouts.operations import bind
        from fanout_apps.fanouts.queries import (
            aggregate,
            explain,
            job_records,
            logs,
            results,
            status,
            watching,
        )
        from fanout_apps.fanouts.transitions import approvals, control, remote, retry, update, waits
        from fanout_apps.tenants.accounts import ON_REVOKE
        from fanout_platform import contracts

        ON_REVOKE.append(remote.cut_leases)
        bind(contracts.fanouts.DISPATCH, dispatch.dispatch)
        bind(contracts.fanouts.AGGREGATE, aggregate.aggregate)
        bind(contracts.fanouts.STATUS, status.status)
        bind(contracts.fanouts.LIST, status.list_fanouts)
        bind(contracts.runs.RESULT, results.result)
        bind(contracts.runs.RESULTS, results.results)
        bind(contracts.runs.SIBLINGS, aggregate.siblings)
        bind(contracts.logs.LOGS, logs.logs)
        bind(contracts.watching.WATCH, watching.watch)
        bind(contracts.jobs.OPEN, jobs.open_job)
        bind(contracts.jobs.APPEND, jobs.append)
        bind(contracts.jobs.READ, job_records.read)
        bind(contracts.control.CANCEL, control.cancel)
        bind(contracts.control.RETRY, retry.retry)
        bind(contracts.control.PAUSE, control.pause)
        bind(contracts.control.RESUME, control.resume)
        bind(contracts.control.UPDATE, update.update)
        bind(contracts.signals.SIGNAL, waits.signal)
        bind(contracts.insight.EXPLAIN, explain.explain)
        bind(contracts.insight.TREE, status.tree)
        bind(contracts.insight.EVENTS, events.events)
        bind(contracts.insight.CAPABILITIES, catalog.capabilities)
        bind(contracts.approvals.LIST, approvals.list_approvals)
        bind(contracts.approvals.DECIDE, approvals.decide)
