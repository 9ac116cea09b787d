"""Telling what kind of answer an English question wants."""

import re

ASKS_TIME = re.compile(r"(?i)^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|day|date|time)\b")
ASKS_NAME = re.compile(r"(?i)\b(?:where|who|which|name)\b")
ASKS_WHY = re.compile(
    r"(?i)\b(?:why|how come|rationale|reason(?:s|ing)?|(?:thinking|idea|motivation) behind|the (?:point|purpose) of"
    r"|what (?:made|led|drove|motivated)|what was wrong with|have against"
    r"|how did \w+ (?:decide|choose|land|settle|arrive|end up))\b"
)
