"""The `broker` fixture: one `klamm start --testing` for the session, reset after each test."""

import json
import subprocess
import threading
import urllib.error
import urllib.request

import pytest

# The bin of the installed package. With `npm install --global`, it is plain "klamm".
KLAMM = "node_modules/.bin/klamm"
FREE_PORTS = ["--override", "listeners=PLAINTEXT://127.0.0.1:0", "--override", "klamm.http.listener=127.0.0.1:0"]


class Broker:
    def __init__(self, bootstrap_servers, http_url):
        self.bootstrap_servers = bootstrap_servers
        self._http_url = http_url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, control, **arguments):
        try:
            with self._opener.open(f"{self._http_url}/testing/{control}", json.dumps(arguments).encode()) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            raise RuntimeError(json.load(refusal)["error"]["message"]) from None

    def values(self, topic):
        return [record["value"] for record in self.call("read", topic=topic)["records"]]


@pytest.fixture(scope="session")
def session_broker():
    process = subprocess.Popen([KLAMM, "start", "--testing", *FREE_PORTS], stdout=subprocess.PIPE, text=True)
    try:
        ready = next(entry for entry in map(json.loads, process.stdout) if "bootstrapServers" in entry)
        # A pipe that nobody reads would fill up.
        threading.Thread(target=process.stdout.read, daemon=True).start()
        yield Broker(ready["bootstrapServers"], ready["httpUrl"])
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
def broker(session_broker):
    yield session_broker
    session_broker.call("reset")
