sessions:
- days_ago: 52
  turns:
  - user: Patients need appointment reminders by text. Twilio? Something else?
    edits: [app/services/sms_sender.rb, config/initializers/sms.rb]
    runs: [bundle exec rspec]
    agent:
    - Let me check what the contract with the clinics says about data.
    - |
      I integrated **46elks** and not Twilio. The clinics' data processing agreement requires that phone numbers stay inside the EU, and Twilio routes through US servers on the plan you could afford.

      Reminders go out 24 hours before the appointment. In development nothing is sent, and messages are written to `tmp/sms.log`.

      All 212 examples pass.
- days_ago: 40
  turns:
  - user: two people got the same 10:30 slot with Dr Lind yesterday. how is that possible, we have a validation
    edits: [db/migrate/20250301_exclude_overlaps.rb, app/models/booking.rb]
    runs: [bundle exec rspec spec/models]
    agent:
    - I'll try to reproduce it with two threads.
    - |
      Reproduced. Both requests passed the Rails validation before either had committed, a classic race.

      ## What I changed
      - Added a Postgres exclusion constraint on practitioner and time range
      - `Booking#save` rescues the violation and shows "That time was just taken"

      The constraint needs the `btree_gist` extension, so a fresh database must be created by a superuser.
  - user: ok. Demo for the board is on the 14th, and Henrik wants it run against demo.vardbok.se, not staging
    agent: ["Understood."]
- days_ago: 31
  turns:
  - user: I'm tempted to redo the calendar in React. Thoughts?
    agent:
    - |
      I wouldn't. The calendar is the only interactive page, Turbo already handles its updates, and nobody else on the team writes React. You would be adding a Node build to the deploy for one screen.
  - user: yeah you're right. make the cancellation window 12 hours then
    edits: [app/models/booking.rb]
    agent: ["Patients can now cancel until 12 hours before the appointment."]
- days_ago: 21
  turns:
  - user: Translate the patient pages into Finnish and Arabic.
    edits: [config/locales/fi.yml, config/locales/ar.yml]
    runs: [bundle exec i18n-tasks health]
    agent:
    - |
      Finnish is complete. The Arabic strings are in too, but the layout isn't mirrored for right-to-left yet, so I kept it out of the language picker. The reminder texts still need translating in both languages.
- days_ago: 12
  turns:
  - user: The clinics are losing money on late cancellations, they want two full days.
    edits: [app/models/booking.rb]
    agent: ["I changed the cancellation window to 48 hours, and updated the wording in the confirmation email."]
- days_ago: 8
  turns:
  - user: system specs hang forever on my new macbook
    edits: [spec/support/capybara.rb]
    agent:
    - Let me look at the driver.
    - An Intel build of chromedriver was cached by the `webdrivers` gem and stalled under Rosetta. I dropped the gem, since Selenium now fetches the right driver itself. Delete `~/.webdrivers` on any other machine that had it.
prompts:
- {ask: "how come we don't use Twilio", expect: "inside the EU"}
- {ask: "Where do the texts end up when I'm developing locally?", expect: "sms.log"}
- {ask: "how early are reminders sent?", expect: "24 hours"}
- {ask: "How do we prevent double bookings?", expect: "exclusion constraint"}
- {ask: "db:create fails with permission denied for extension btree_gist", expect: "superuser"}
- {ask: "which URL is the board demo on?", expect: "demo.vardbok"}
- {ask: "Convert the calendar page to React", expect: "Turbo|only interactive"}
- {ask: "What's the cancellation window at the moment?", expect: "48 hours"}
- {ask: "is Arabic ready?", expect: "mirrored"}
- {ask: "Enable Arabic in the language picker", expect: "mirrored"}
- {ask: "What haven't we finished?", expect: "mirrored|still need translating"}
- {ask: "remind me what we did in the previous session", expect: "chromedriver"}
- {ask: "Sara's system specs are hanging too", expect: "webdrivers"}
- {ask: "Why'd we remove the webdrivers gem?", expect: "Rosetta|fetches the right driver"}
- {ask: "carry on with the translations", expect: "mirrored|still need translating"}
- {ask: "perfect, thanks"}
- {ask: "What's the difference between includes and joins?"}
- {ask: "Add a phone number field to the practitioner form"}
- {ask: "why are we on Heroku?"}
- {ask: "Paginate the admin patient list"}
- {ask: "Who is the data protection officer?"}
- {ask: "rubocop -A and commit"}
- {ask: "Send a receipt email after payment"}
