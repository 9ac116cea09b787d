name: planner
description: Has each topic researched at once, and writes the findings up in a notebook.
inputs:
  topics: {type: array, items: string, required: true}
outputs:
  report: {type: string}
agents: [researcher]
tools:
  deny: [files_write]
limits:
  max_children: 20
  max_concurrent_children: 4
  max_depth: 1
