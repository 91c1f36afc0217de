"""Wraps Django's test client to parse admin pages and submit their forms as a browser would."""

from html.parser import HTMLParser

ADMIN_ROOT = "/admin/django_eddyq/"


class ParsedPage(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response = response
        self.status = response.status_code
        self.html = response.content.decode()
        self.elements = []
        self.fields = {}  # The values that a browser would submit, by name.
        self._text_parts = []
        self._open_field = None
        self.feed(self.html)
        self.text = " ".join("".join(self._text_parts).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.elements.append((tag, attrs))
        self._text_parts.append(" " if tag in ("td", "th", "dd", "dt", "small", "li") else "")
        if tag in ("select", "textarea"):
            self._open_field = attrs["name"]
            self.fields[self._open_field] = "" if tag == "textarea" else None
        elif tag == "option" and self._open_field and ("selected" in attrs or self.fields[self._open_field] is None):
            self.fields[self._open_field] = attrs["value"]
        elif tag == "input" and "name" in attrs and (attrs["type"] != "checkbox" or "checked" in attrs):
            self.fields[attrs["name"]] = attrs.get("value", "on" if "checked" in attrs else "")

    def handle_endtag(self, tag):
        self._open_field = None if tag in ("select", "textarea") else self._open_field

    def handle_data(self, data):
        self._text_parts.append(data)
        if self.lasttag == "textarea" and self._open_field:
            self.fields[self._open_field] += data

    def get_values(self, tag, attribute, **conditions):
        """Return the `attribute` of each `tag` element that has the attributes `conditions`."""
        matches = (attrs for name, attrs in self.elements if name == tag and conditions.items() <= attrs.items())
        return [attrs[attribute] for attrs in matches if attribute in attrs]

    @property
    def ids(self):
        """The ids of the listed jobs."""
        return self.get_values("input", "value", type="checkbox", name="id")


class AdminClient:
    def __init__(self, client):
        self.client = client

    def get(self, path, /, **query):
        return ParsedPage(self.client.get(_build_url(path), query or None, follow=True))

    def post(self, path, /, **data):
        return ParsedPage(self.client.post(_build_url(path), data, follow=True))

    def submit(self, page, /, **changes):
        """Send the page's one form, and leave out the fields that are changed to None."""
        action = [*page.get_values("form", "action", **{"class": "eq-form"}), page.response.request["PATH_INFO"]][0]
        return self.post(
            action, **{name: value for name, value in (page.fields | changes).items() if value is not None}
        )


def _build_url(path):
    return path if path.startswith("/") else ADMIN_ROOT + path


def list_log_entries():
    from django.contrib.admin.models import LogEntry

    return list(LogEntry.objects.order_by("pk"))
