name: researcher
description: Finds what the workspace's files and its memory say about a topic.
inputs:
  topic: {type: string, required: true}
outputs:
  findings: {type: array, items: string}
