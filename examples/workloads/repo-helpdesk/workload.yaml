name: repo-helpdesk
description: Answer a question about the repository in $REPO, or prepare a small fix to it.
specialists: [triage, explainer, fixer, _fallback, editor]
tool_catalog:
  mcp:
    - server: repo
  tools:
    - {name: list_files, mutating: false}
    - {name: read_file, mutating: false}
    - {name: search, mutating: false}
    - {name: create_file, mutating: true}
    - {name: replace_text, mutating: true}
budget:
  max_turns: 20
  max_wallclock_seconds: 600
