name: repo-audit
description: Audit the repository in $REPO before a release, and fix what a person approves.
specialists: [licences, loose-ends, readme, _synthesis, editor]
fanout:
  max_concurrency: 2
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
  max_turns: 50
  max_wallclock_seconds: 900
hitl:
  require_approval: true
