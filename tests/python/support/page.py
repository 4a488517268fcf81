"""What the tests of `explain --html` share."""

import html.parser
import json


class Page(html.parser.HTMLParser):
    """A page's elements as a parser that runs no script sees them."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.data = json.loads(
            "".join(text for attributes, text in self.texts if attributes.get("id") == "data")
        )

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.elements and text.strip():
            self.texts.append((self.elements[-1][1], text))


MARKUP = '</script><!--<script><img src=x onerror="document.title=1">&amp;$data'


def folder_named_with_markup(tiny, parent):
    """The path holds all of MARKUP, whose slash makes it two folders."""
    folder = parent / f"a{MARKUP}"
    folder.mkdir(parents=True)
    (folder / "config.json").write_bytes((tiny / "config.json").read_bytes())
    return folder
