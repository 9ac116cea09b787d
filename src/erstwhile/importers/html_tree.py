"""A page's tree, with the end tags that HTML lets an author leave out."""

from typing import Any

from bs4 import BeautifulSoup, Tag

_CELLS, _SECTIONS = {"td", "th"}, {"thead", "tbody", "tfoot"}
# For each tag: the open elements that it ends, and the ones that it does not look beyond.
_ENDS = {
    "li": ({"li"}, {"ul", "ol", "menu"}),
    "p": ({"p"}, {"li", "dd", "div", "blockquote", *_CELLS}),
    "tr": ({"tr", *_CELLS}, {"table", *_SECTIONS}),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl"})),
    **dict.fromkeys(_CELLS, (_CELLS, {"tr", "table"})),
    **dict.fromkeys(_SECTIONS, ({"tr", *_CELLS, *_SECTIONS}, {"table"})),
}
_DEPTH_SEARCHED = 50


class Page(BeautifulSoup):
    def handle_starttag(self, name: str, *args: Any, **kwargs: Any) -> Tag | None:
        if name in _ENDS:
            ended, bounds = _ENDS[name]
            for element in reversed(self.tagStack[-_DEPTH_SEARCHED:]):
                if element.name in bounds:
                    break
                if element.name in ended:
                    self.handle_endtag(element.name)
        return super().handle_starttag(name, *args, **kwargs)
