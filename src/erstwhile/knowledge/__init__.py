"""Facts, competences and plans as records: saving them, showing them, and their salience."""
