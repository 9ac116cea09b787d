"""Search: the storage engine supplies candidates, and one ranker orders them."""
