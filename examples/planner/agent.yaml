name: planner
description: Researches the topics in parallel, and writes the findings to a notebook.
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
