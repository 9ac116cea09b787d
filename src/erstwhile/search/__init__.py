"""Finding the right part of the log: engines give candidates, and one ranker orders them."""
