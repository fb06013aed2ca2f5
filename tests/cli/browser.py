"""Drives headless Chromium over its debugging pipe, with real mouse events."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Browser:
    def __init__(self, commands, replies):
        self.commands, self.replies, self.unread = commands, replies, b""
        self.count, self.attachment, self.events = 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self.attachment = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ["Page", "Runtime", "Network", "Log"]:
            self.send(f"{domain}.enable")
        self.send("Emulation.setDeviceMetricsOverride", width=1280, height=720, deviceScaleFactor=1, mobile=False)

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.replies, 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **parameters):
        self.count += 1
        message = {"id": self.count, "method": method, "params": parameters, **self.attachment}
        os.write(self.commands, json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.count:
            pass
        return reply["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def value(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def settle(self):
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=Path(path).as_uri())
        while not self.heard("Page.loadEventFired"):
            self.receive()
        self.settle()

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText")

    def mouse(self, selector, across, down, *kinds, **more):
        """At these shares of an element's width and height."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(
            f"({element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON())"
        )
        point = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
        for kind in kinds:
            self.send("Input.dispatchMouseEvent", type=kind, **point, **more)
        self.settle()

    def click(self, selector, across=0.5, down=0.5):
        self.mouse(selector, across, down, "mousePressed", "mouseReleased", button="left", clickCount=1)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def browser():
    (their_commands, commands), (replies, their_replies) = os.pipe(), os.pipe()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        flags += [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags],
            stdin=their_commands,
            stdout=their_replies,
        )
        os.close(their_commands), os.close(their_replies)
        try:
            yield Browser(commands, replies)
        finally:
            os.close(commands), os.close(replies)
            process.terminate()
            process.wait()
