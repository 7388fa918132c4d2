"""An encoder that knows nothing of lastcall but its folder: a command, and the module that the recipe's server imports."""
import hashlib, os, pathlib, sys, time


def note(line):
    with open("ledger", "a") as ledger:
        print(line, file=ledger)


class Model:
    def encode(self, video, n):
        note(f"part {n}")
        # The test chooses the part that a notice finds under way.
        while os.path.exists(f"slow-{n}"):
            time.sleep(0.02)
        return hashlib.shake_128(f"{video} {n}".encode()).digest(1000 + 4000 * n)


def load():
    note("loaded")
    return Model()


def publish(video, parts):
    whole = b"".join(part.read_bytes() for part in parts)
    pathlib.Path("result").write_text(f"{video} {len(whole)} {hashlib.sha256(whole).hexdigest()}")


if __name__ == "__main__":
    model, video = load(), sys.stdin.read()
    parts = [pathlib.Path(os.environ["LASTCALL_CHECKPOINT_DIR"], str(n)) for n in range(100)]
    for n, part in enumerate(parts):
        if not part.exists():
            part.write_bytes(model.encode(video, n))
    publish(video, parts)
