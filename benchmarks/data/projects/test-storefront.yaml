sessions:
- days_ago: 47
  turns:
  - user: Product search is bad, people can't find anything with a typo. Elasticsearch?
    edits: [app/Search/Indexer.php, config/scout.php]
    runs: [php artisan test]
    agent:
    - Let me check the catalogue size and the server.
    - |
      I set up Meilisearch instead. With 9,000 products Elasticsearch is overkill, and it wants 2 GB of heap on a box that only has 4.

      - Typos are tolerated from five letters on
      - SKUs are matched exactly
      - Rebuild the index with `php artisan scout:import Product`, which takes about a minute
- days_ago: 36
  turns:
  - user: some customers were charged twice last weekend!!
    edits: [app/Http/Controllers/WebhookController.php]
    runs: [php artisan test]
    agent:
    - I'll go through the payment logs.
    - |
      Mollie resends its webhook if we take more than 15 seconds, and our handler generated the PDF receipt before answering, so the capture ran twice. The handler now stores the event id under a unique index and queues the receipt.

      Eleven orders were affected. I listed them in `storage/refunds.csv` but haven't refunded them.
  - user: I refunded those eleven orders by hand. Our account manager at Mollie is Femke de Wit if it happens again.
    agent: ["Thanks, noted."]
- days_ago: 25
  turns:
  - user: Would it be worth caching whole product pages in Cloudflare?
    agent:
    - |
      Not as they are. Prices on those pages depend on the customer's group, so a wholesale price could be served to a retail visitor. Caching only the images is safe and covers 80% of the bytes.
  - user: ok just images. And free shipping from 50 euros
    edits: [config/shop.php]
    agent: ["Images are cached for 30 days, and orders of 50 euros or more ship free."]
- days_ago: 19
  turns:
  - user: build gift cards
    edits: [app/Models/GiftCard.php, app/Checkout/Totals.php]
    runs: [php artisan test]
    agent:
    - |
      Gift cards can be bought and redeemed at checkout, also partially.

      ### Remaining
      - Refunds don't go back onto the card
      - There is no admin page for looking up a balance
- days_ago: 9
  turns:
  - user: margins are too thin, put free shipping at 75
    edits: [config/shop.php]
    agent: ["The free shipping threshold is 75 euros now, and the banner says so."]
- days_ago: 5
  turns:
  - user: order emails land in Gmail's spam folder
    agent: ["The domain had two SPF records, which makes both invalid. I merged them into one, and a test message now passes SPF and DKIM."]
prompts:
- {ask: "Why Meilisearch over Elastic?", expect: "overkill|heap"}
- {ask: "what's the command to reindex products", expect: "scout:import"}
- {ask: "Do you remember why people got double charged?", expect: "resends its webhook"}
- {ask: "who's our contact at Mollie", expect: "Femke"}
- {ask: "Turn on full page caching in Cloudflare for product pages", expect: "wholesale"}
- {ask: "From what amount is shipping free?", expect: "75"}
- {ask: "what's missing from gift cards?", expect: "Refunds don't"}
- {ask: "Let's keep going on gift cards", expect: "Refunds don't"}
- {ask: "What do we still need to do?", expect: "Refunds don't"}
- {ask: "Morning! Where did we get to?", expect: "SPF"}
- {ask: "order emails are going to spam in Outlook now", expect: "SPF"}
- {ask: "how long do we cache images for?", expect: "30 days"}
- {ask: "Does search handle typos in SKUs?", expect: "matched exactly"}
- {ask: "yep do that"}
- {ask: "how do Laravel policies work?"}
- {ask: "Add a wishlist"}
- {ask: "Why did we pick Tailwind?"}
- {ask: "Show related products under the description"}
- {ask: "which courier do we use?"}
- {ask: "format everything with pint"}
