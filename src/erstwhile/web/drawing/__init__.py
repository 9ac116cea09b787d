"""Where things go in a picture. Templates turn these into SVG. A share runs from 0 to 1."""
