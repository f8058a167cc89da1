"""Queues a task for each argument, and prints each one's result.

    RETRYD_SOCKET=... python3 producer.py "some text" "some more"
"""

import json
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as link:
    link.connect(os.environ["RETRYD_SOCKET"])
    replies = link.makefile("rb")

    def call(**request):
        link.sendall(json.dumps(request).encode() + b"\n")
        reply = json.loads(replies.readline() or sys.exit("the daemon went away"))
        return reply if reply["ok"] else sys.exit(reply["error"]["message"])

    # When this returns, all of them are on disk.
    receipts = call(request="submit", jobs=[{"task": {"text": text}} for text in sys.argv[1:]])
    for receipt in receipts["jobs"]:
        job = call(request="wait", id=receipt["id"])["job"]
        print(job["id"], job["state"], job.get("result", job["reason"]))
