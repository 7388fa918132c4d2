"""A job for RQ. It leaves /srv/NAME.began, lasts until /srv/NAME.finish exists, and leaves /srv/NAME.done."""
import pathlib
import time


def work(name):
    pathlib.Path(f"/srv/{name}.began").touch()
    while not pathlib.Path(f"/srv/{name}.finish").exists():
        time.sleep(0.1)
    pathlib.Path(f"/srv/{name}.done").touch()
