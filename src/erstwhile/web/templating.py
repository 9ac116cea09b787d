"""The templates. Everything that they are given is escaped, and no stored text is ever read as markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from erstwhile.errors import counted
from erstwhile.web import formats

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["url"] = formats.url
TEMPLATES.filters |= {
    "address": formats.address,
    "counted": counted,
    "cut": formats.cut,
    "day": formats.day,
    "duration": formats.duration,
    "flowing": formats.flowing,
    "highlighted": formats.highlighted,
    "pretty": formats.pretty,
    "relative": formats.relative,
    "number": "{:,}".format,
    "percent": "{:.0%}".format,
    # A share of a drawing's width or height, as SVG takes it.
    "along": "{:.2%}".format,
    "words": lambda name: name.replace("_", " "),
}
