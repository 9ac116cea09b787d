name: support
description: Answers a shop's customers, and refunds an order once a person has approved it.
inputs:
  message: {type: string, required: true}
outputs:
  reply: {type: string}
tools:
  allow: [find_order, open_return, refund]
limits:
  max_tool_calls: 20
rules:
  - You are a shop's support agent. Look an order up before you act on it, and answer briefly.
