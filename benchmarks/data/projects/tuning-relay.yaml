sessions:
- days_ago: 50
  turns:
  - user: Set up the event bus for the relay service. Use Kafka.
    edits: [internal/bus/kafka.go, deploy/kafka.tf]
    runs: [go test ./...]
    agent: ["The relay now publishes to Kafka through `franz-go`, on the topic `relay.events` with 12 partitions."]
- days_ago: 33
  turns:
  - user: MSK is costing us $900 a month for maybe 40 messages a second, that's silly. Replace it with NATS JetStream.
    edits: [internal/bus/nats.go, deploy/nats.tf]
    runs: [go test ./...]
    agent:
    - I'll keep the Bus interface and swap the implementation.
    - |
      The event bus now runs on NATS JetStream, and the Kafka code is deleted.

      Things to know:
      - Messages are kept for 72 hours
      - Consumers must be idempotent, as JetStream redelivers after 30 s without an ack
      - Ordering is only guaranteed per subject
- days_ago: 26
  turns:
  - user: pods are getting OOMKilled every couple of days in prod
    edits: [internal/deliver/client.go]
    runs: [go test ./...]
    agent:
    - Let me take a heap profile.
    - The cache might have grown without bound. Let me look further.
    - |
      It was a goroutine leak. `deliver.Post` returned early on non-2xx responses without closing the body, so each failed delivery pinned a connection and its buffers. It now closes the body in a defer, and memory is flat at 90 MB under the load test.
  - user: how do I get a profile myself next time?
    agent:
    - |
      Forward port 6061 from a pod and run `go tool pprof http://localhost:6061/debug/pprof/heap`. That port isn't exposed by the service.
- days_ago: 19
  turns:
  - user: Staging is the eu-north-1 cluster, kube context stg-north. Deploy the current main there.
    runs: [make deploy ENV=staging]
    agent: ["Deployed 4f2c1ab to staging with `make deploy ENV=staging`. All three pods are ready."]
  - user: Sign outgoing webhooks so customers can verify them.
    edits: [internal/deliver/sign.go, docs/webhooks.md]
    todos: [Rotate signing secrets, Add a verification example for Ruby]
    agent:
    - |
      Webhooks now carry an `X-Relay-Signature` header, an HMAC-SHA256 of the timestamp and body. I picked HMAC rather than Ed25519 so that customers can verify with their standard library. Secret rotation isn't implemented yet.
- days_ago: 2
  turns:
  - user: Upgrade to Go 1.24 and fix whatever vet complains about.
    edits: [go.mod, internal/api/server.go]
    runs: [go vet ./..., go test ./...]
    agent: ["We're on Go 1.24. I fixed two non-constant format strings that vet reported. The Dockerfile still needs its base image bumped."]
prompts:
- {ask: "why did we move off kafka?", expect: "900"}
- {ask: "What do we use for the event bus?", expect: "NATS"}
- {ask: "how long are messages retained", expect: "72 hours"}
- {ask: "What was behind those OOM kills?", expect: "goroutine leak|closing the body"}
- {ask: "prod pods are being OOMKilled again, investigate", expect: "goroutine leak|closing the body"}
- {ask: "what was that pprof command", expect: "6061"}
- {ask: "Which kube context is staging?", expect: "stg-north"}
- {ask: "Why HMAC and not public key signatures?", expect: "standard library"}
- {ask: "status of webhook signing?", expect: "otat"}
- {ask: "What's next?", expect: "Dockerfile"}
- {ask: "Write a new JetStream consumer that bills customers per delivery", expect: "idempotent"}
- {ask: "tell me how we deploy to staging", expect: "make deploy"}
- {ask: "catch me up", expect: "Go 1.24"}
- {ask: "continue"}
- {ask: "How do Go generics work?"}
- {ask: "Add a /healthz endpoint"}
- {ask: "what's our on-call rotation?"}
- {ask: "Make the log lines JSON"}
- {ask: "Why did we drop Postgres?"}
- {ask: "Fix the typo in docs/webhooks.md"}
- {ask: "what time is it in Tokyo"}
