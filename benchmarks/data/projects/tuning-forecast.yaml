sessions:
- days_ago: 45
  turns:
  - user: I need a demand forecast per store and product. Try a couple of models and tell me which to keep.
    edits: [forecast/models/gbm.py, notebooks/compare.py]
    runs: [poetry run pytest]
    agent:
    - Let me build a backtest first.
    - |
      ## Results (8-week backtest)

      1. **LightGBM**: 18.2% WAPE, trains in 6 minutes
      2. **Prophet**: 24.9% WAPE, needs one model per series and took 5 hours

      We should keep LightGBM. A single global model shares seasonality across stores, which is what helps the slow-moving products. I removed Prophet from the dependencies.
  - user: why WAPE and not MAPE?
    agent: ["Around 40% of the daily sales are zero, and MAPE divides by the actual value, so it is undefined for them. WAPE weights errors by volume instead."]
- days_ago: 37
  turns:
  - user: validation score is suspiciously good since yesterday, 6%?!
    edits: [forecast/features/rolling.py]
    runs: [poetry run pytest]
    agent:
    - I'll diff the features.
    - |
      You were right to be suspicious. The new 7-day rolling mean included the current day, so the target leaked into the features. Every rolling feature has to be shifted by the forecast horizon first; I added `shift(horizon)` and a test that checks it. The score is back to 18%.
- days_ago: 28
  turns:
  - user: Raw sales land in the BigQuery table retail_raw.pos_daily around 04:30 UTC. Priyanka's team owns it. Schedule the training after that.
    edits: [dags/train.py]
    agent: ["The Airflow DAG `train_forecast` now runs daily at 05:15 UTC, and waits for the day's partition before starting."]
  - user: Could we go to polars for the feature step?
    agent:
    - |
      Not for now. The holiday library only accepts pandas frames, and converting back and forth ate the whole gain in my benchmark (41 s against 44 s).
- days_ago: 20
  turns:
  - user: Add prediction intervals, and show them in the dashboard and the CSV export.
    edits: [forecast/models/quantiles.py, forecast/export.py]
    runs: [poetry run pytest]
    agent:
    - Let me train the quantile models.
    - |
      I added P10 and P90 quantile models, and both columns are in the CSV export.

      **Not done:**
      - The dashboard doesn't draw the bands
      - Coverage is only 71% for new stores, so they need calibrating
- days_ago: 13
  turns:
  - user: upstream is late most days now, push training back
    edits: [dags/train.py]
    agent: ["I moved the training schedule from 05:15 to 07:00 UTC."]
- days_ago: 7
  turns:
  - user: docker image is 4GB, slim it down
    edits: [Dockerfile]
    agent: ["The image is down to 780 MB with a multi-stage build. Be careful with Alpine: LightGBM needs libgomp and has no musl wheels, so the base has to stay on Debian slim."]
prompts:
- {ask: "Why LightGBM?", expect: "global model|18.2"}
- {ask: "what happened when we tried Prophet?", expect: "24.9"}
- {ask: "A reviewer asks why we don't report MAPE. What do I tell him?", expect: "zero"}
- {ask: "Add a 28-day rolling median feature", expect: "shifted"}
- {ask: "what was the leakage bug", expect: "included the current day"}
- {ask: "Who owns the raw sales table?", expect: "Priyanka"}
- {ask: "when does training run?", expect: "07:00"}
- {ask: "Port the feature step to polars", expect: "holiday library"}
- {ask: "how far did we get with prediction intervals?", expect: "draw the bands"}
- {ask: "Is there any unfinished work?", expect: "draw the bands"}
- {ask: "ok where did we leave off", expect: "780"}
- {ask: "Switch the base image to alpine", expect: "musl"}
- {ask: "which table has the sales data", expect: "pos_daily"}
- {ask: "how big is the docker image these days?", expect: "780"}
- {ask: "sounds good"}
- {ask: "What is a p-value?"}
- {ask: "Add type hints to forecast/io.py"}
- {ask: "Why did we choose Poetry?"}
- {ask: "Plot sales by weekday for store 12"}
- {ask: "where are the model artifacts uploaded?"}
- {ask: "update the changelog"}
- {ask: "what does this error mean?"}
