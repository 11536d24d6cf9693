from fanout_apps.console.actions import accounts, control

ACTIONS = {action.name: action for module in (control, accounts) for action in module.ACTIONS}
