"""Strikes real jobs at random moments: python -m tests.trust.faults ROUNDS [SEED [FLAG...]]

A moment is a change to a file of the output, or the opening of an image, in any process of the job. Each job
replaces an earlier output, or with --update updates it, and is then run again.
"""

import contextlib
import errno
import io
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from beam_pipelines import cli
from beam_pipelines.runners.quiet import import_beam
from beam_pipelines.stages import merge
from beam_pipelines.work.lock import lock_output
from tests.inputs import class_folders, image_bytes, write_files
from tests.outputs import contents

FAULTS = ("kill the driver", "kill a worker", "write error", "full disk")
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def run(folder, more, shards, fault=None, moment=0):
    """Runs the command in a fork. Returns its status, how many moments it had, and where it was struck."""
    moments, struck = multiprocessing.RawValue("i"), multiprocessing.RawArray("c", 500)

    def watch(driver, event, arguments):
        opens = event == "open" and isinstance(arguments[0], str)
        writes = event == "os.mkdir" or (opens and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if not (event in CHANGES or writes or (opens and arguments[0].endswith(".jpg"))):
            return
        moments.value += 1
        if fault is None or moments.value <= moment or (struck.value and fault != "full disk"):
            return
        if fault == "kill a worker" and os.getpid() == driver:
            return
        if fault.startswith("kill") or writes:
            struck.value = struck.value or f"{event} {arguments[0]}".replace(str(folder), "").encode()[:499]
            if fault.startswith("kill"):
                os.kill(driver if fault == "kill the driver" else os.getpid(), signal.SIGKILL)
                return
            code = errno.ENOSPC if fault == "full disk" else errno.EIO
            raise OSError(code, os.strerror(code), arguments[0])

    if (child := os.fork()) == 0:
        status = 99
        try:
            driver = os.getpid()
            sys.addaudithook(lambda event, arguments: watch(driver, event, arguments))
            flags = f"--input={folder}/in --output={folder}/out --size=16 --num_shards={shards}"
            flags += "" if "--update" in more else " --overwrite"
            with contextlib.redirect_stderr(io.StringIO()):
                status = cli.run(["convert", *flags.split(), *more, "--direct_num_workers=2"])
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), moments.value, struck.value.decode()


def main(rounds, seed=0, more=()):
    import_beam()
    merge.LOCAL_FAN_IN = 1  # So that there is a Merge stage to strike.
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), Path(name, "out")
        class_folders(folder / "in", {"train/a": 12, "train/b": 12, "val/a": 4}, size=(200, 150))
        kept = {f"train/a/kept{number}.jpg": image_bytes(number, (16, 16)) for number in range(8)}
        write_files(folder / "in", kept | {"train/b/bad.jpg": b""})
        assert run(folder, more, shards=2)[0] == 0
        old = contents(shutil.copytree(out, folder / "old"))
        class_folders(folder / "in", {"train/c": 6}, size=(200, 150))
        (folder / "in/train/a/003.jpg").unlink()
        status, moments, _ = run(folder, more, shards=3)
        expected = contents(out)
        assert status == 0 and expected != old
        hits = 0
        for number in range(rounds):
            shutil.rmtree(out)
            shutil.copytree(folder / "old", out)
            # One moment from each equal stretch, so that every stage gets its share.
            fault, moment = FAULTS[number % len(FAULTS)], int((number + chance.random()) * moments / rounds)
            status, _, place = run(folder, more, 3, fault, moment)
            print(
                f"{fault} at moment {moment} of {moments} ({place or 'too late'}): status {status}",
                flush=True,
            )
            hits += bool(place)
            assert status in {"kill the driver": (0, -9), "kill a worker": (0,)}.get(fault, (0, 1))
            with lock_output(str(out)):  # Workers share the lock, so having it shows that all have gone.
                check_nothing_is_lost(out, old, expected)
            assert run(folder, more, shards=3)[0] == 0
            assert contents(out) == expected
        print(f"{hits} of {rounds} faults struck, and every rerun gave the bytes of an undisturbed job.")
        assert hits >= rounds // 2


def check_nothing_is_lost(out, old, new):
    """The output is the old dataset or the new; in between, every new file is on disk and no manifest is."""
    found = contents(out)
    visible = {name: data for name, data in found.items() if not name.startswith(".")}
    if "manifest.json" in visible:
        assert visible in (old, new)
    else:
        assert ".beam-pipelines/journal.json" in found
        for name in new.keys() - {"manifest.json"}:
            assert found.get(f".beam-pipelines/staged/{name}", found.get(name)) == new[name]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), more=sys.argv[3:])
