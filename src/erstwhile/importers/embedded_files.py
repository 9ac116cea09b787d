"""Replacing pictures and other files that are embedded in text as base64."""

import re

# Long data may be wrapped over lines, of which the last is short.
_BASE64 = r"[A-Za-z0-9+/]{24,}+(?:\r?\n[A-Za-z0-9+/]{60,}+(?![^\s=)\"']))*+(?:\r?\n[A-Za-z0-9+/]++(?==*[)\"']|=))?=*"
_DATA_URL = rf"(?i:data:(?P<kind>[a-z]+)/[\w.+-]+(?:;[\w.=+-]+){{0,3}};base64,) ?{_BASE64}"
_MARKDOWN_IMAGE = re.compile(rf"!\[(?P<alt>[^\[\]\n]{{0,300}})\]\(<?{_DATA_URL}>?(?: \"[^\"\n]{{0,300}}\")?\)")
_URL = re.compile(_DATA_URL)
# APIs send a file's base64 in a field of its own. These are the first bytes of PNG, JPEG, GIF, WebP or WAV, and PDF.
_BARE = re.compile(r"(?<![\w+/])(?:(?P<image>iVBORw0KGg|/9j/|R0lGOD)|UklGR|JVBERi0)[A-Za-z0-9+/]{60,}+=*")
_SIGNATURES = ("iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "JVBERi0")
_MIN_LENGTH = 40


def without_embedded_files(text: str) -> str:
    if len(text) < _MIN_LENGTH:
        return text
    if ";base64," in text:
        text = _MARKDOWN_IMAGE.sub(lambda image: f"[image: {image['alt']}]" if image["alt"] else "[image]", text)
        text = _URL.sub(lambda url: "[image]" if url["kind"].lower() == "image" else "[file]", text)
    if any(signature in text for signature in _SIGNATURES):
        text = _BARE.sub(lambda data: "[image]" if data["image"] else "[file]", text)
    return text
