from fanout_apps.console.actions import accounts, approvals, control, webhooks

ACTIONS = {
    action.name: action
    for module in (control, approvals, accounts, webhooks)
    for action in module.ACTIONS
}
