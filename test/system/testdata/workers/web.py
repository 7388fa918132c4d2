"""An application that is slow to load, and takes a while over each request."""
import time

time.sleep(3)


def app(environ, start_response):
    time.sleep(0.2)
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"hello\n"]
