"""The Redis backend, against a real server on loopback."""

import shutil
import signal
import socket
import subprocess
import traceback
from contextlib import closing

import numpy as np
import pytest
from oracle_tools import wait_until

from tmagent.errors import InputError, TapeError, TmagentError
from tmagent.tapes.protocol import Page, Span
from tmagent.tapes.registry import open_tape

redis = pytest.importorskip("redis")

KEY = "tmagent:run:default"


def write_value(tape, value):
    pages = [Page(tape_index, -1, np.full(3, value, np.uint16)) for tape_index in (0, 1)]
    return tape.exchange(pages, str(value), [Span(0, 0, 3), Span(1, 0, 3)])


def read_stored_run(url):
    """Return the stored registers and one cell."""
    with closing(open_tape(url)) as tape:
        registers = tape.load()[1]
        return registers, tape.exchange([], registers, [Span(1, 0, 1)])[0].item()


@pytest.fixture
def admin(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def tape(redis_url):
    with closing(open_tape(redis_url)) as tape:
        tape.create("settings", "0", [])
        write_value(tape, 1)
        yield tape


def test_access_is_one_round_trip(tape, admin):
    before = admin.info("stats")["total_writes_processed"]
    for value in range(50):
        write_value(tape, value)
    reply_count = admin.info("stats")["total_writes_processed"] - before
    assert reply_count == 50 + 1  # and the first INFO's own


def test_replaced_writer_cannot_write(tape, admin, redis_url):
    admin.client_kill_filter(_type="pubsub")
    assert read_stored_run(redis_url) == ("1", 1)
    for _ in range(2):
        with pytest.raises(TapeError, match="took it over"):
            write_value(tape, 2)
    assert read_stored_run(redis_url) == ("1", 1)


def test_deleted_run_is_not_partly_recreated(tape, admin):
    admin.delete(KEY)
    with pytest.raises(TapeError, match="deleted"):
        write_value(tape, 2)
    assert admin.keys() == []


def test_server_restored_from_older_snapshot_is_not_written(tape, admin, redis_server):
    admin.save()
    write_value(tape, 2)
    redis_server.kill()
    redis_server.start()
    for _ in range(2):
        with pytest.raises(TapeError):
            write_value(tape, 3)
    assert read_stored_run(redis_server.url) == ("1", 1)


def test_frozen_or_dead_server_is_an_error(redis_server):
    with closing(open_tape(redis_server.url + "?socket_timeout=0.3")) as tape:
        tape.create("", "", [])
        redis_server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(TapeError, match="Timeout"):
            write_value(tape, 1)
    redis_server.kill()
    with pytest.raises(TapeError, match="refused"):
        open_tape(redis_server.url).load()
    redis_server.start()


def test_full_server_keeps_last_commit(tape, admin, redis_url):
    admin.config_set("maxmemory", 1)
    with pytest.raises(TapeError, match="memory"):
        write_value(tape, 2)
    admin.config_set("maxmemory", 0)
    assert read_stored_run(redis_url) == ("1", 1)


def test_flushed_scripts_are_reloaded(tape, admin):
    admin.script_flush()
    assert write_value(tape, 2)[0].tolist() == [2, 2, 0]


@pytest.mark.parametrize("command", [("SET", KEY, "mine"), ("HSET", KEY, "settings", "mine")])
def test_foreign_key_is_not_modified(admin, redis_url, command):
    admin.execute_command(*command)
    before = admin.dump(KEY)
    with pytest.raises(InputError, match="not a tmagent run"):
        open_tape(redis_url).create("", "", [])
    with pytest.raises(InputError, match="not a tmagent run"):
        open_tape(redis_url).load()
    assert admin.dump(KEY) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [(("HSET", KEY, "tmagent", 2), "format version 2"), (("HDEL", KEY, "registers"), "damaged")],
)
def test_newer_or_damaged_run_is_rejected(tape, admin, redis_url, command, message):
    tape.close()
    admin.execute_command(*command)
    before = admin.hgetall(KEY)
    with pytest.raises(InputError, match=message):
        open_tape(redis_url).load()
    assert admin.hgetall(KEY) == before


def test_user_with_documented_rights_can_run(admin, redis_server):
    rights = "on >hunter2/# ~tmagent:* &tmagent:* +@all -@dangerous"
    admin.execute_command("ACL", "SETUSER", "me", *rights.split())
    with closing(open_tape(f"redis://me:hunter2%2F%23@127.0.0.1:{redis_server.port}/3")) as tape:
        tape.create("", "", [])
        assert write_value(tape, 2)[0].tolist() == [2, 2, 0]
    assert list(admin.info("keyspace")) == ["db3"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@{}", "log-in"),
        ("redis://me:hunter2@{}", "log-in"),
        ("redis://{}?password=hunter2", "log-in"),
        ("redis://{}", "log-in"),
        ("redis://{0}/hunter2@{0}", "usable"),
        ("redis://{0}#hunter2@{0}", "usable"),
        ("redis://{0}?hunter2@{0}", "usable"),
        ("redis://:[hunter2@{}", "usable"),
        ("redis://:hunter2@{}/one", "usable"),
        ("redis://:hunter2@{}?nmae=x", "usable"),
        ("redis://:hunter2@{}?socket_timeout=-1", "usable"),
        ("redis:hunter2@{}", "usable"),
    ],
)
def test_bad_url_is_rejected_without_showing_password(admin, redis_server, url, message):
    admin.config_set("requirepass", "another")
    with pytest.raises(TmagentError, match=message) as caught:
        open_tape(url.format(f"127.0.0.1:{redis_server.port}")).load()
    assert caught.value.exit_status == 2
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
def test_run_reconnects_after_idle_timeout(tape, admin, redis_url):
    admin.config_set("timeout", 1)
    wait_until(lambda: len(admin.client_list("normal")) == 1)
    assert write_value(tape, 2)[0].tolist() == [2, 2, 0]
    with pytest.raises(InputError, match="another process"):
        read_stored_run(redis_url)


def test_late_abandoned_access_is_not_committed(tape, admin):
    admin.hincrby(KEY, "serial", 5)  # as if later accesses had overtaken the next one
    with pytest.raises(TapeError):
        write_value(tape, 2)
    assert admin.hget(KEY, "registers") == b"1"


def test_each_failure_has_its_hint(admin, redis_server):
    admin.execute_command("ACL", "SETUSER", "me", "on", ">secret", "+ping")
    address = f"127.0.0.1:{redis_server.port}"
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        for url, hint in [
            (f"redis://127.0.0.1:{unused_socket.getsockname()[1]}", "check the host and the port"),
            (f"redis://{address}/99", "lower database number"),
            (f"redis://me:secret@{address}", "needs the rights"),
            (f"rediss://{address}?socket_timeout=0.2", "write redis://"),
        ]:
            with pytest.raises(TapeError, match=f"hint: .*{hint}"):
                open_tape(url).load()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_checks_issuer_and_host_name(redis_server):
    openssl_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    )
    openssl_command += " -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(
        openssl_command.split(), cwd=redis_server.directory, check=True, capture_output=True
    )
    port = redis_server.port
    ca_option = f"?ssl_ca_certs={redis_server.directory}/cert.pem"
    tls_options = f"--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem"
    redis_server.kill()
    redis_server.start(*tls_options.split(), "--tls-auth-clients", "no")
    for url, hint in [
        (f"rediss://127.0.0.1:{port}{ca_option}", "use the host name"),
        (f"rediss://localhost:{port}", "ssl_ca_certs"),
        (f"redis://localhost:{port}", "write rediss://"),
    ]:
        with pytest.raises(TapeError, match=f"hint: .*{hint}"):
            open_tape(url).create("", "", [])
    with closing(open_tape(f"rediss://localhost:{port}{ca_option}")) as tape:
        tape.create("", "", [])
        write_value(tape, 2)
    assert read_stored_run(f"rediss://127.0.0.1:{port}?ssl_cert_reqs=none") == ("2", 2)
