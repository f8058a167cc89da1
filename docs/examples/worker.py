"""Does the tasks of a queue, one at a time. Replace `handle` with your own work.

    RETRYD_SOCKET=... python3 worker.py [QUEUE]
"""

import json
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

SOCKET = os.environ["RETRYD_SOCKET"]
QUEUE = sys.argv[1] if len(sys.argv) > 1 else "default"
LEASE = 30  # seconds without a heartbeat, after which the task goes to another worker
BEAT = 1


def handle(task, stop):
    """Counts words, slowly."""
    count = 0
    for _ in task["text"].split():
        if stop.wait(0.01):
            raise RuntimeError("told to stop")
        count += 1
    return count


def call(**request):
    """Tries until the daemon answers. A lease is good on any connection, and across a restart."""
    while True:
        try:
            with socket.socket(socket.AF_UNIX) as link:
                link.connect(SOCKET)
                link.sendall(json.dumps(request).encode() + b"\n")
                with link.makefile("rb") as replies:
                    line = replies.readline()
            if line.endswith(b"\n"):
                reply = json.loads(line)
                if reply["ok"] or reply["error"]["code"] not in ("disk_full", "unavailable", "in_doubt"):
                    return reply
        except (ConnectionError, FileNotFoundError) as error:
            print(f"waiting for {SOCKET}: {error}", file=sys.stderr)
        time.sleep(1)


def attempt(pool, leased):
    stop = threading.Event()
    work = pool.submit(handle, leased["task"], stop)
    while wait([work], BEAT).not_done:
        beat = call(request="heartbeat", lease=leased["lease"])
        if beat["cancelled"] if beat["ok"] else beat["error"]["code"] == "unknown_lease":
            stop.set()
    try:
        ending = {"outcome": "ok", "result": work.result()}
    except Exception as error:
        ending = {"outcome": f"error:{type(error).__name__}", "message": str(error)}
    reply = call(request="finish", lease=leased["lease"], **ending)
    if not reply["ok"]:
        print(f"job {leased['id']}: {reply['error']['message']}", file=sys.stderr)


with ThreadPoolExecutor(1) as pool:
    while True:
        reply = call(request="lease", queue=QUEUE, wait="1h", duration=LEASE)
        if not reply["ok"]:
            sys.exit(reply["error"]["message"])
        for leased in reply["leases"]:
            attempt(pool, leased)
