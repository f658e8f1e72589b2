import io

import numpy as np
from PIL import Image

from beam_pipelines.inspection.report import likeness
from beam_pipelines.inspection.report.likeness import (
    SIGNATURE,
    group_similar,
    is_flat,
    join,
    signature,
    similarity,
)
from tests.beam_pipelines.inspection.report.planted import COPIES, scene


def signatures(images):
    return np.array([signature(image) for image in images], SIGNATURE)


def test_join_agrees_with_merging_sets():
    ones, others = np.random.default_rng(0).integers(0, 300, (2, 200))
    sets = [{row} for row in range(300)]
    for one, other in zip(ones, others, strict=True):
        for row in (merged := sets[one] | sets[other]):
            sets[row] = merged
    assert join(np.arange(300), ones, others).tolist() == [min(members) for members in sets]


def test_one_colour_and_faint_noise_are_flat():
    noise = np.random.default_rng(0).integers(120, 125, (64, 64), np.uint8)
    images = [Image.new("RGB", (1, 1), "red"), Image.new("RGBA", (9, 300)), Image.fromarray(noise), scene(0)]
    assert is_flat(signatures(images)).tolist() == [True, True, True, False]


def test_the_same_outline_in_other_colours_is_not_alike():
    grey, black = scene(0).convert("L"), Image.new("L", scene(0).size)
    red, green = Image.merge("RGB", (grey, black, black)), Image.merge("RGB", (black, grey, black))
    assert similarity(signatures([red]), signatures([green])) == [0]


def test_a_crowd_of_similar_images_takes_few_comparisons(monkeypatch):
    crowd, compared = np.repeat(signatures([scene(0)]), 3000), []
    crowd["spectrum"] = crowd["spectrum"] * 0.9 + np.random.default_rng(0).integers(-2, 3, (3000, 143))
    monkeypatch.setattr(likeness, "similarity", lambda a, b: compared.append(len(a)) or similarity(a, b))
    assert not group_similar(crowd, np.arange(3000), 0.97).any()
    assert sum(compared) < 5 * 3000


def test_a_pair_is_found_with_nothing_else_around():
    pair = signatures([scene(0), Image.open(io.BytesIO(COPIES["quarter"](scene(0))))])
    assert group_similar(pair, np.arange(2), 0.97).tolist() == [0, 0]


def test_pairs_are_found_among_many():
    chance, many = np.random.default_rng(0), np.zeros(20_000, SIGNATURE)
    many["spectrum"] = chance.normal(0, 30, (20_000, 143)).clip(-100, 100)
    many["spectrum"][-500:] = many["spectrum"][:500] + chance.normal(0, 4, (500, 143)).round()
    assert group_similar(many, np.arange(20_000), 0.97).tolist() == [*range(19_500), *range(500)]


def test_every_corpus_photo_is_grouped_with_its_copy_and_no_other(corpus):
    photos = [Image.open(path).convert("RGB") for path in sorted(corpus.glob("clothing/*/*.jpg"))]
    originals = signatures(photos)
    for kind in sorted(COPIES.keys() - {"same pixels"}):
        copies = signatures(Image.open(io.BytesIO(COPIES[kind](photo))) for photo in photos)
        groups = group_similar(np.concatenate([originals, copies]), np.arange(252), 0.97)
        assert groups.tolist() == [*range(126)] * 2, kind
