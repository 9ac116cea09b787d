name: coder
description: Changes code until its tests pass, and undoes its changes if they don't.
inputs:
  task: {type: string, required: true}
outputs:
  summary: {type: string}
  passed: {type: boolean}
tools:
  allow: [files_*, git_*, run_tests, experience_learn]
guardrails:
  protected_paths: [tests/]
limits:
  max_tool_calls: 40
  max_wall_time_seconds: 900
rules:
  - Read a file before you change it, and run the tests before you finish.
