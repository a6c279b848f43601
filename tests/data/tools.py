"""Oracles for the tests: a module of functions, a command and an MCP server."""

import os
import subprocess
import sys
import time
from pathlib import Path


def prime(query: str) -> bool:
    number = int(query, 2)
    return number > 1 and all(number % divisor for divisor in range(2, number))


def is_at_most_41(threshold: int, verbose: bool = False) -> bool:
    return threshold <= 41


def pair(left: str, right: str) -> str:
    return left + right


def reverse_or_fail(query: str) -> str:
    """Reverse the query, unless it names a way to misbehave."""
    if query == "pid":
        return str(os.getpid())
    if query == "print":
        print("from Python", flush=True)
        os.write(1, b"from C\n")
    if query == "raise":
        raise ValueError("no such luck")
    if query == "crash":
        os._exit(7)
    if query == "hang":
        hang_with_child(query)
    return query[::-1]


def hang_with_child(query: str) -> str:
    child = subprocess.Popen(["sleep", "100"])
    Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
    Path("pids.tmp").rename("pids")
    time.sleep(100)
    return query


if __name__ == "__main__":
    if sys.argv[1] == "mcp":
        from mcp.server import MCPServer

        server = MCPServer("tools", log_level="CRITICAL")
        for tool in (prime, is_at_most_41, pair, reverse_or_fail, hang_with_child):
            server.tool()(tool)
        server.run()
    else:
        for line in sys.stdin:
            answer = globals()[sys.argv[1]](line.rstrip("\n"))
            print(int(answer) if isinstance(answer, bool) else answer)  # with no flush
