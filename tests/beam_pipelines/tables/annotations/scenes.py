"""One small annotated dataset, as each format has it."""

import io
import json

import numpy as np
from PIL import Image

from beam_pipelines import open_dataset
from tests.inputs import image_bytes, write_files
from tests.outputs import convert

SIZE = 40, 20
PHOTO = image_bytes(0, SIZE)
NAMES = ["cat", "dog é"]
SCENES = {"a": [(0, [4, 2, 20, 10]), (1, [10, 5, 40, 20])], "b": [(1, [0, 0, 8, 4])], "c": []}
EXPECTED = {stem: [(NAMES[label], box) for label, box in objects] for stem, objects in SCENES.items()}


def coco_json(scenes=SCENES, size=SIZE, **more):
    images = [
        {"id": number, "file_name": f"{stem}.jpg", "width": size[0], "height": size[1]}
        for number, stem in enumerate(scenes)
    ]
    notes = [
        {"image_id": number, "category_id": 5 * label + 1, "bbox": [x, y, right - x, bottom - y], **more}
        for number, objects in enumerate(scenes.values())
        for label, (x, y, right, bottom) in objects
    ]
    categories = [{"id": 5 * label + 1, "name": name} for label, name in enumerate(NAMES)]
    return json.dumps({"images": images, "annotations": notes, "categories": categories}, ensure_ascii=False)


def voc_xml(objects):
    boxes = (
        f"<object><name>{NAMES[label]}</name><bndbox><ymin>{y}</ymin><xmin>{x}</xmin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for label, (x, y, right, bottom) in objects
    )
    return f"<annotation><size><width>40</width><height>20</height></size>{''.join(boxes)}</annotation>"


def yolo_rows(objects):
    return "".join(
        f"{label} {(x + right) / 80} {(y + bottom) / 40} {(right - x) / 40} {(bottom - y) / 20}\n"
        for label, (x, y, right, bottom) in objects
    )


def photos(folder):
    return {f"{folder}/{stem}.jpg": PHOTO for stem in SCENES}


def box_table(titles, numbers):
    rows = (
        f"{stem}.jpg,{name},{numbers(*box)}" for stem, objects in EXPECTED.items() for name, box in objects
    )
    return photos("images") | {"annotations.csv": "\n".join([f"filename,class,{titles}", *rows])}


FORMATS = {
    "coco": photos("images") | {"annotations/instances.json": coco_json()},
    "voc": photos("JPEGImages") | {f"Annotations/{stem}.xml": voc_xml(each) for stem, each in SCENES.items()},
    "voc beside": photos(".") | {f"{stem}.xml": voc_xml(each) for stem, each in SCENES.items() if each},
    "yolo": photos("images/train")
    | {f"labels/train/{stem}.txt": yolo_rows(each) for stem, each in SCENES.items() if each}
    | {"data.yaml": f"path: /elsewhere\ntrain: images/train\nnames:\n  0: cat\n  1: {NAMES[1]}\n"},
    "corners": box_table("xmin,ymin,xmax,ymax", lambda *box: ",".join(map(str, box))),
    "sizes": box_table("x,y,w,h", lambda x, y, right, bottom: f"{x},{y},{right - x},{bottom - y}"),
}


def save(root, files, encoding="utf-8", newline="\n"):
    def as_bytes(data):
        return data if isinstance(data, bytes) else data.replace("\n", newline).encode(encoding)

    return write_files(root, {name: as_bytes(data) for name, data in files.items()})


def converted(tmp_path, files, **flags):
    convert(save(tmp_path / "in", files), tmp_path / "out", order="source", **flags)
    return open_dataset(tmp_path / "out")


def objects_of(dataset):
    """By the stem of each key, the name and box of each object."""
    return {
        record.key.rpartition("/")[2].partition(".")[0]: [
            (dataset.object_classes[label], box)
            for label, box in zip(
                record.columns["objects/label"], record.columns["objects/box"].round(3).tolist(), strict=True
            )
        ]
        for record in dataset
    }


def png(values, palette=False):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(list(range(255, -1, -1)) * 3)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def levels(data):
    return np.asarray(Image.open(io.BytesIO(data)))
