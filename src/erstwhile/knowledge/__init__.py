"""Facts, competences, plans and lessons as records: saving them, showing them, and what use does to them."""
