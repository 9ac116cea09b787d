# Made-up records and model-labelled questions for test_quality.py. None comes from a benchmark.
# A record is `name: [date, author, text]`, and a question maps to the name of the record that answers it.
records:
  boiler: [2025-01-08, Farida, The boiler stopped again and the flat is freezing.]
  boiler_bill: [2025-01-21, Gustav, Paid the heating bill for the last quarter.]
  bicycle: [2025-02-03, Wanjiru, Someone stole my bicycle from outside the library.]
  library: [2025-02-11, Gustav, The library is closed for repainting until Easter.]
  tooth: [2025-02-19, Farida, The dentist says the molar has to be pulled.]
  glasses: [2025-03-02, Wanjiru, The optician ordered stronger lenses for me.]
  raise: [2025-03-13, Gustav, My salary goes up by six percent from next quarter.]
  rent: [2025-03-24, Farida, The landlord wants eighty more each month for the flat.]
  flood: [2025-04-05, Wanjiru, A pipe burst and the cellar is under ten centimetres of water.]
  water: [2025-04-09, Gustav, Remember to water the ferns in the hallway.]
  passport: [2025-04-22, Farida, My passport expires in the autumn and needs renewing.]
  car: [2025-05-06, Gustav, The car would not start because the battery was flat.]
  laptop: [2025-05-15, Wanjiru, Spilled coffee on my laptop and now the keyboard is dead.]
  coffee: [2025-05-27, Farida, The office coffee machine has been descaled.]
  insomnia: [2025-06-04, Gustav, I have been lying awake until three every night.]
  wasps: [2025-06-17, Wanjiru, There is a wasp nest under the roof of the shed.]
  resigned: [2025-07-01, Farida, Our accountant handed in her notice this morning.]
  ankle: [2025-07-19, Gustav, Twisted my ankle on the stairs and can barely walk.]
  burglar: [2025-08-02, Wanjiru, The shop's alarm went off at midnight but nothing was taken.]
  bread: [2025-08-14, Farida, The sourdough finally rose properly with rye flour.]

  stock_feb: [2025-02-27, Gustav, Counted the stock in the warehouse and found twelve crates missing.]
  stock_may: [2025-05-30, Gustav, Stock count done; the warehouse totals match the ledger.]
  stock_aug: [2025-08-28, Gustav, The stock count showed damp damage on two warehouse shelves.]
  stock_nov: [2025-11-26, Gustav, Warehouse stock count postponed because the scanner broke.]
  drill_mar: [2025-03-18, Wanjiru, The fire drill took nine minutes because a door was jammed.]
  drill_jul: [2025-07-09, Wanjiru, Everyone was outside quickly in the fire drill.]
  drill_oct: [2025-10-14, Wanjiru, Two visitors ignored the bell during the fire drill.]
  board_apr: [2025-04-15, Farida, The board meeting approved a second delivery van.]
  board_sep: [2025-09-16, Farida, At the board meeting we froze hiring.]
  board_dec: [2025-12-09, Farida, The board meeting ended without a vote on the lease.]
  board_mar: [2026-03-14, Farida, A short board meeting about insurance premiums.]

  logo_farida: [2025-09-02, Farida, The new logo looks too much like a bank's.]
  logo_gustav: [2025-09-03, Gustav, I would print the new logo in dark green.]
  logo_wanjiru: [2025-09-04, Wanjiru, Customers can't read the new logo on small labels.]
  hours_farida: [2025-10-01, Farida, Longer opening hours would need another cashier.]
  hours_gustav: [2025-10-02, Gustav, Our opening hours should match the market's.]
  hours_wanjiru: [2025-10-03, Wanjiru, Nobody comes in during the early opening hours.]
  supplier_farida: [2025-11-04, Farida, The paper supplier has raised prices twice.]
  supplier_gustav: [2025-11-05, Gustav, I trust the paper supplier to deliver on time.]
  supplier_wanjiru: [2025-11-06, Wanjiru, We should find a paper supplier closer to town.]
  website_farida: [2026-01-12, Farida, The website needs better photographs.]
  website_gustav: [2026-01-13, Gustav, The website is slow on my phone.]

  invoice_a: [2025-06-10, Farida, Invoice INV-2291 was sent to the wrong address.]
  invoice_b: [2025-06-11, Farida, Invoice INV-2219 is three weeks overdue.]
  invoice_c: [2025-06-12, Farida, Invoice INV-2921 was paid twice.]
  script_a: [2025-12-01, Gustav, The nightly job in tools/export_rates.py times out.]
  script_b: [2025-12-02, Gustav, Export rates are up and the tools budget is spent.]
  okonkwo: [2026-01-20, Wanjiru, "After a long morning of moving shelves and sweeping, I left the spare keys with Okonkwo."]
  okafor: [2026-01-22, Wanjiru, Okafor called.]
  quillon: [2026-01-28, Farida, "The wedding order of cards, envelopes and ribbon is to be printed on Quillon."]
  locker_a: [2026-02-02, Gustav, "The toner, the ladder and the old till rolls are all in unit 4417."]
  locker_b: [2026-02-03, Gustav, Unit 4471 is empty.]
  tarn: [2026-02-10, Wanjiru, "We ate sandwiches, argued about maps and got rained on all the way to Brennvik."]
  error_a: [2026-02-16, Farida, The till froze in the middle of a refund and showed E73.]
  error_b: [2026-02-17, Farida, Error E37 again.]
  gesso: [2026-02-24, Gustav, "For the children's class we still need aprons, string, jars and gesso."]

questions:
  paraphrased:
    no heat at home: boiler
    bike theft: bicycle
    tooth extraction: tooth
    new spectacles: glasses
    who is getting a pay rise?: raise
    rent increase: rent
    flooded basement: flood
    travel document running out: passport
    vehicle breakdown: car
    computer damaged by a drink: laptop
    trouble sleeping: insomnia
    stinging insects: wasps
    which employee resigned?: resigned
    foot injury: ankle
  dated:
    stock count in February 2025: stock_feb
    how did the stock count go in May 2025?: stock_may
    stock count on 28 August: stock_aug
    fire drill in March 2025: drill_mar
    what happened at the fire drill last July?: drill_jul
    fire drill on 2025-10-14: drill_oct
    board meeting in Q2 2025: board_apr
    what did the board meeting decide in September?: board_sep
    yesterday's board meeting: board_mar
  by author:
    what does Farida think of the logo?: logo_farida
    Gustav's view of the new logo: logo_gustav
    what did Wanjiru say about the logo?: logo_wanjiru
    Farida on opening hours: hours_farida
    what did Gustav say about opening hours?: hours_gustav
    Wanjiru's opinion of the opening hours: hours_wanjiru
    what did Farida say about the supplier?: supplier_farida
    how does Gustav feel about the paper supplier?: supplier_gustav
    Farida's comment on the website: website_farida
  keyword:
    INV-2291: invoice_a
    what is wrong with INV-2219?: invoice_b
    export_rates.py: script_a
    Okonkwo: okonkwo
    Quillon: quillon
    unit 4417: locker_a
    Brennvik: tarn
    error E73: error_a
    gesso: gesso
    ladder: locker_a
    sandwiches: tarn
    envelopes: quillon
    maps: tarn
    sweeping: okonkwo
