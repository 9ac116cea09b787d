"""Using the page over plain HTTP, as a browser without scripts does."""

from html.parser import HTMLParser


class Reading(HTMLParser):
    """A page's text, links and forms. A form is named by its button, and has its action and its fields."""

    def __init__(self, response):
        super().__init__()
        self.status, self.url, self.html = response.status_code, response.url, response.text
        self.links, self.forms, self.tags = {}, {}, []
        self._texts, self._form, self._named = [], None, None
        self.feed(response.text.partition("<main")[2].partition(">")[2])
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append((tag, attrs))
        self._texts.append("" if tag in ("a", "b", "code") else " ")
        if tag == "form":
            self._form = (attrs.get("action"), {})
        elif tag == "input" and (attrs.get("type") != "checkbox" or "checked" in attrs):
            self._form[1][attrs["name"]] = attrs.get("value", "on" * ("checked" in attrs))
        elif tag in ("a", "button"):
            self._named = (self.links, attrs["href"]) if tag == "a" else (self.forms, self._form)

    def handle_data(self, data):
        self._texts.append(data)
        if self._named and data.strip():
            self._named[0].setdefault(data.strip(), self._named[1])
            self._named = None

    def with_attribute(self, name):
        return [attrs for _, attrs in self.tags if name in attrs]


class Visitor:
    def __init__(self, site, **key):
        self.http = site.http
        self.http.post("/ui/sign-in", data={"key": site.key(**key)})

    def open(self, path):
        return Reading(self.http.get(path, follow_redirects=True))

    def press(self, page, button, **changes):
        action, fields = page.forms[button]
        data = {name: value for name, value in (fields | changes).items() if value is not None}
        return Reading(self.http.post(action, data=data, follow_redirects=True))
