import base64
import bz2
import subprocess
import sys
import zipfile

import numpy as np
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

from beam_pipelines import open_dataset
from tests.inputs import image_bytes, write_files
from tests.outputs import convert, rejects

POINTS = [
    f"{point}_{axis}" for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth") for axis in "xy"
]


def test_deltas_are_decrypted_and_added_to_the_aligned_photos(tmp_path):
    photos = {f"00000{n}.jpg": image_bytes(n, (200, 240)) for n in (1, 2, 3)}
    rows = [f"{name} {80 + n} 100 120 100 100 125 85 145 115 145" for n, name in enumerate(photos)]
    marks = {"Anno/list_landmarks_celeba.txt": "\n".join(["3", " ".join(POINTS), *rows]).encode()}
    celeba = write_files(tmp_path / "celeba", marks)
    write_files(celeba / "img_celeba", photos)
    table = celeba / "Anno/list_landmarks_celeba.txt"
    convert(
        celeba / "img_celeba", tmp_path / "base", label_file=table, ops="align_face(1024)", encoding="raw"
    )

    listed, wanted, chance = ["idx orig_idx orig_file proc_md5 final_md5"], {}, np.random.default_rng(0)
    (tmp_path / "deltas").mkdir()
    for number, row in ((0, 2), (1001, 0), (2002, 1)):
        name = list(photos)[row]
        # The makers' base is a level off ours, and their result has pure black, where ours could wrap.
        base = (open_dataset(tmp_path / "base")[name].pixels().astype(int) + 1).clip(0, 255)
        wanted[number] = final = (base + chance.integers(-9, 10, (1024, 1, 3))).clip(0, 255)
        final[:9] = np.where(base[:9] < 100, 0, final[:9])
        planes = (final - base).astype(np.uint8).transpose(2, 0, 1).tobytes()
        secret = photos[name] if number != 2002 else b"another photo"
        key = PBKDF2HMAC(hashes.SHA256(), 32, name.encode(), 100_000).derive(secret)
        with zipfile.ZipFile(tmp_path / f"deltas/deltas{number - number % 1000:05}.zip", "w") as archive:
            token = Fernet(base64.urlsafe_b64encode(key)).encrypt(bz2.compress(planes))
            archive.writestr(f"delta{number:05}.dat", token)
        listed.append(f"{number}  {row}  {name}  0  0")
    (tmp_path / "deltas/image_list.txt").write_text("\n".join(listed))

    folders = [tmp_path / name for name in ("celeba", "deltas", "out")]
    subprocess.run([sys.executable, "-m", "examples.celeba_hq", *folders], check=True)
    found = {record.columns["idx"]: record.pixels() for record in open_dataset(tmp_path / "out")}
    assert {number: np.abs(pixels - wanted[number]).max() for number, pixels in found.items()} == {
        0: 1,
        1001: 1,
    }
    assert (wanted[0] == 0).any() or (wanted[1001] == 0).any()
    assert "000002.jpg does not unlock" in rejects(tmp_path / "out")["2"]
