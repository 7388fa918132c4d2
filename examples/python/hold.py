"""Holds a lastcall job from Python, with the standard library alone.

    with Job("encode-42") as job:
        for part in parts:
            if job.stop.is_set():
                break
            encode(part)
"""

import http.client
import json
import os
import socket
import sys
import threading
import time
import urllib.parse

SOCKET = os.environ.get("LASTCALL_SOCKET", "/run/lastcall/lastcall.sock")
DAEMON_AWAY = (OSError, http.client.HTTPException, json.JSONDecodeError)


class Refused(Exception):
    """The daemon did not grant the job, so the work should go to another instance."""


class Job:
    """Protects the instance from scale-in for the length of a with block."""

    def __init__(self, job_id):
        self.notice = threading.Event()  # the instance may go: a good time to save
        self.stop = threading.Event()  # time has run out: end the work now
        self._path = "/v1/jobs/" + urllib.parse.quote(job_id, safe="")
        self._ending = threading.Lock()  # no reconnection may follow the DELETE
        self._over = False

    def __enter__(self):
        events = self._request("PUT", {"hold": True})
        threading.Thread(target=self._follow, args=[events], daemon=True).start()
        return self

    def __exit__(self, error, *_):
        with self._ending:
            self._over = True
        try:
            self._request("DELETE", {"outcome": "failed" if error else "finished"}).close()
        except DAEMON_AWAY:
            pass  # the daemon lets the job go a minute after it is back

    def _follow(self, events):
        while not self._over:
            try:
                with self._ending:
                    if events is None and not self._over:
                        # The work is under way, so a restarted daemon must take it back.
                        events = self._request("PUT", {"hold": True, "assigned": True})
                for line in events or []:
                    kind = json.loads(line)["type"]
                    if kind in ("notice", "stop"):
                        getattr(self, kind).set()
            except Refused:
                self.stop.set()
                return
            except DAEMON_AWAY:
                pass
            events = None
            time.sleep(0.1)

    def _request(self, method, body):
        connection = http.client.HTTPConnection("lastcall")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(SOCKET)
        connection.request(method, self._path, json.dumps(body))
        reply = connection.getresponse()
        if reply.status >= 400:
            raise Refused(json.load(reply)["error"])
        return reply


if __name__ == "__main__":
    try:
        with Job(sys.argv[1]) as job:
            print("working", flush=True)
            print("stopped" if job.stop.wait(float(sys.argv[2])) else "finished")
    except Refused as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(75)
