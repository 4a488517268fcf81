"""Headless Chromium, through the few calls of WebDriver that the page's tests need."""

import contextlib
import http.client
import json
import re
import shutil
import subprocess

import pytest

_FLAGS = [
    "--headless",
    "--no-sandbox",  # which does not start for root
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,900",
]


class Browser:
    def __init__(self, port):
        self._port, self._session = port, ""
        options = {"goog:chromeOptions": {"args": _FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session = "/" + self.call("", capabilities={"alwaysMatch": options})["sessionId"]

    def call(self, path, method="POST", **body):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self._port, timeout=300)
        ) as connection:
            connection.request(
                method, f"/session{self._session}{path}", json.dumps(body) if method == "POST" else None
            )
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, path):
        self.call("/url", url=path.as_uri())

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def find(self, selector):
        return self.call("/element", using="css selector", value=selector)

    def text(self, selector):
        return self.evaluate("arguments[0].innerText", self.find(selector))

    def count(self, selector):
        return self.evaluate("document.querySelectorAll(arguments[0]).length", selector)

    def _scroll_to(self, selector):
        """Out from under the page's menu."""
        element = self.find(selector)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def click(self, selector):
        [element] = self._scroll_to(selector).values()
        self.call(f"/element/{element}/click")

    def point(self, selector, x=0, drag=0):
        """`x` pixels from the element's middle, and from there with the button down."""
        element = self._scroll_to(selector)
        moves = [{"type": "pointerMove", "origin": element, "x": x, "y": 0}]
        if drag:
            far = moves[0] | {"x": x + drag}
            moves += [{"type": "pointerDown", "button": 0}, far, {"type": "pointerUp", "button": 0}]
        self.call("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}])

    def complaints(self):
        """The console's messages since the last call: errors, and whatever the page's policy blocked."""
        return self.call("/se/log", type="browser")


@contextlib.contextmanager
def start_browser():
    if shutil.which("chromedriver") is None:
        pytest.fail("this test needs a browser: apt-get install chromium chromium-driver", pytrace=False)
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(int(next(filter(None, started))[1]))
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            driver.terminate()
