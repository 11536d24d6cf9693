from fanout_apps.console.actions import accounts, answers, control, staff, webhooks
from fanout_apps.console.actions.base import ACTIONS

__all__ = ["ACTIONS", "accounts", "answers", "control", "staff", "webhooks"]
