from fanout_apps.console.actions import accounts, approvals, control

ACTIONS = {
    action.name: action for module in (control, approvals, accounts) for action in module.ACTIONS
}
