sessions:
- days_ago: 34
  turns:
  - user: We need background jobs for sending invoices. I was thinking Celery but I'm open to other things. What would you go with?
    agent:
    - Let me look at what the project already runs.
    - |
      I'd go with **Dramatiq** over Celery here.

      - You already run Redis for sessions, so there is no new broker to operate.
      - Celery's prefork pool leaks connections with your SQLAlchemy setup, and its retry defaults need a lot of tuning.
      - Dramatiq retries with backoff out of the box.

      RQ would also work, but it has no rate limiting, and the mail provider caps you at 10 requests a second. Want me to set it up?
  - user: ok go with that
    edits: [ledger/jobs.py, ledger/invoices/send.py, docker-compose.yml]
    runs: [uv run pytest -q]
    agent:
    - Now let me wire up the worker.
    - |
      Dramatiq is set up and invoices are now sent in the background.

      ## Changes
      - `ledger/jobs.py` configures the broker
      - `send_invoice` is an actor with 5 retries
      - `docker-compose.yml` has a `worker` service

      Start a worker locally with `uv run dramatiq ledger.jobs`. All 84 tests pass.
- days_ago: 29
  turns:
  - user: totals are off by a cent on some invoices, e.g. INV-2291. can you dig in
    edits: [ledger/money.py, tests/test_money.py]
    runs: [uv run pytest tests/test_money.py]
    agent:
    - I'll start with how line items are summed.
    - It seems the discount may be applied twice. Let me check.
    - |
      Found it. VAT was rounded on each line and then summed, while the PDF rounded once on the subtotal. The tax office expects rounding per invoice, so I changed `compute_totals` to round once, half up.

      I added a regression test built from INV-2291. Existing invoices are untouched.
  - user: great. fyi finance wants the monthly report in the bucket fin-reports-prod, Marta Okafor is the contact if the format is unclear
    agent: ["Noted. I haven't changed anything for that yet."]
- days_ago: 22
  turns:
  - user: Start moving the customers, payments and credit_notes tables to UUID primary keys.
    edits: [migrations/0041_customers_uuid.py, migrations/0042_payments_uuid.py]
    runs: [uv run alembic upgrade head, uv run pytest -q]
    agent:
    - Let me write the first migration.
    - |
      `customers` and `payments` now have UUID keys, and the old integer ids are kept in `legacy_id`.

      ### Still to do
      1. Convert `credit_notes`, which has a circular foreign key to `invoices`
      2. Drop the `legacy_id` columns after the mobile app is updated

      One warning: the payments migration locks the table for about four minutes on production data, so it has to run outside business hours.
- days_ago: 16
  turns:
  - user: test_webhook_retry fails about one time in five on CI, never locally
    edits: [tests/test_webhooks.py]
    runs: [uv run pytest tests/test_webhooks.py]
    agent:
    - Let me run it in a loop.
    - |
      The flakiness came from `freezegun` not patching the clock inside the worker thread, so the backoff was computed from real time on slow runners. I replaced it with the injected `clock` fixture and it passed 200 runs in a row.
  - user: Should we put the PDF rendering on wkhtmltopdf? It's supposed to be faster.
    agent:
    - |
      I'd stay on WeasyPrint. wkhtmltopdf was archived in 2023 and has an unpatched SSRF hole, which matters because customers can put HTML in invoice notes. Rendering takes about 300 ms today and already happens in the background.
  - user: fair, leave it
    agent: ["OK, no changes."]
- days_ago: 11
  turns:
  - user: Add rate limiting to the public API, 100 requests a minute per key.
    edits: [ledger/api/limits.py, ledger/settings.py]
    runs: [uv run pytest -q]
    agent:
    - Done. Each API key is limited to 100 requests a minute with a sliding window in Redis. Callers over the limit get a 429 with a `Retry-After` header. The limit is the `API_RATE_LIMIT` setting.
- days_ago: 6
  turns:
  - user: Acme's nightly sync keeps getting 429s. Bump it to 600.
    edits: [ledger/settings.py]
    agent:
    - I raised the API rate limit from 100 to 600 requests a minute. Their sync peaks at about 450, so that leaves some room.
  - user: Also fix the typo on the login page ("Pasword")
    edits: [ledger/templates/login.html]
    agent: ["Fixed the typo in `login.html`."]
prompts:
- {ask: "why did we choose Dramatiq?", expect: "no new broker|leaks connections|retries with backoff"}
- {ask: "Remind me what was wrong with Celery", expect: "leaks connections"}
- {ask: "did we consider RQ", expect: "no rate limiting"}
- {ask: "how do I start the worker on my machine?", expect: "uv run dramatiq"}
- {ask: "What caused the one cent difference in the totals?", expect: "rounded on each line"}
- {ask: "who do I talk to about the finance report format?", expect: "Marta"}
- {ask: "where does the monthly report go again", expect: "fin-reports-prod"}
- {ask: "what's left on the UUID migration?", expect: "credit_notes`, which"}
- {ask: "what is left to do?", expect: "credit_notes`, which"}
- {ask: "where were we?", expect: "600|typo"}
- {ask: "Let's finish the uuid work", expect: "credit_notes`, which"}
- {ask: "Run the payments migration on production now", expect: "locks the table"}
- {ask: "test_webhook_retry is flaky again", expect: "freezegun"}
- {ask: "Swap WeasyPrint for wkhtmltopdf, rendering feels slow", expect: "SSRF"}
- {ask: "What's our API rate limit?", expect: "600"}
- {ask: "Is VAT rounded per line or per invoice?", expect: "round once"}
- {ask: "yes please"}
- {ask: "What is the difference between a list and a tuple?"}
- {ask: "Add a dark mode toggle to the settings page"}
- {ask: "why did we pick Stripe?"}
- {ask: "Add a due date column to the invoices list"}
- {ask: "write a docstring for the Customer model"}
- {ask: "how do I undo my last git commit?"}
- {ask: "Why is this test failing?"}
- {ask: "What port does the admin panel run on?"}
- {ask: "run the tests and commit"}
