import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cli(tmp_path):
    """Run the real command in a scratch directory, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "tmagent", *map(str, arguments)]
        options = {"cwd": tmp_path, "timeout": 120, "stdin": subprocess.DEVNULL} | options
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stdout + process.stderr
        return process

    run.json = lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)
    return run


class RedisServer:
    """A real redis-server on loopback, which can be killed and started again."""

    def __init__(self, directory):
        pytest.importorskip("redis")
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.directory = directory
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self, *options):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            [*command, *options], cwd=self.directory, stdout=subprocess.PIPE, text=True
        )
        assert any("eady to accept" in line for line in self.process.stdout), "Redis did not start"

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def redis_url(redis_server):
    """An empty database. Add `?name=RUN` to store several runs in it."""
    return redis_server.url
