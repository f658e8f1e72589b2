"""Finding images that look the same, in time near-linear in their number.

An image's signature is its coarse cosine spectrum and the colours of its nine parts. Signatures are sorted
by the sides of random planes that they lie on, which brings similar ones together, and each is compared only
with the next few. So a crowd of similar images costs no more than as many different ones.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image

from beam_pipelines.inspection.pictures import opaque

_SIDE, _BAND, _PARTS = 36, 12, 3
SIGNATURE = np.dtype([("spectrum", "i1", _BAND**2 - 1), ("colours", "u1", 3 * _PARTS**2)])

_COSINES = np.cos(np.pi * np.outer(np.arange(_BAND), np.arange(_SIDE) + 0.5) / _SIDE)
# A photo's spectrum falls with frequency. Left so, any two that are bright at the top would look alike.
_WEIGHTS = np.hypot(*np.indices((_BAND, _BAND)))
_LUMA = np.array([0.299, 0.587, 0.114])
_FLAT_DEVIATION = 2.0
_COLOUR_TOLERANCE = 10

_SORTS, _NEIGHBOURS = 16, 4
_MOST_BITS_APART = 20
_BITS_IN = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1, dtype=np.uint8)
_BLOCK = 1 << 14


def signature(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """The fields of a SIGNATURE. A flat image has a spectrum of zeros, and is like no other."""
    small = np.asarray(opaque(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), float)
    colours = small.reshape(_PARTS, _SIDE // _PARTS, _PARTS, -1, 3).mean(axis=(1, 3)).round().ravel()
    grey = small @ _LUMA
    spectrum = (_COSINES @ grey @ _COSINES.T * _WEIGHTS).ravel()[1:]
    if small.std(axis=(0, 1)).max() < _FLAT_DEVIATION or (peak := np.abs(spectrum).max()) < 1:
        return np.zeros_like(spectrum), colours
    return (spectrum * 127 / peak).round(), colours


def is_flat(signatures: np.ndarray) -> np.ndarray:
    return np.logical_not(signatures["spectrum"].any(axis=1))


def similarity(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each pair of signatures, the cosine between their spectra; 0 where their colours differ."""
    cosines = np.einsum("ij,ij->i", _directions(ones), _directions(others))
    gaps = np.abs(ones["colours"].astype(np.int16) - others["colours"]).max(axis=1)
    return np.where(gaps <= _COLOUR_TOLERANCE, cosines, 0)


def group_similar(signatures: np.ndarray, candidates: np.ndarray, least: float) -> np.ndarray:
    """For each signature, the first that a chain of similar pairs among the `candidates` joins it to."""
    groups = np.arange(len(signatures))
    for codes in _codes(signatures, candidates):
        order = np.argsort(codes)
        codes, rows = codes[order], candidates[order]
        for step in range(1, _NEIGHBOURS + 1):
            apart = _BITS_IN[(codes[:-step] ^ codes[step:]).view(np.uint8)].reshape(-1, 8).sum(axis=1)
            ones, others = rows[:-step], rows[step:]
            worth = np.flatnonzero((apart <= _MOST_BITS_APART) & (groups[ones] != groups[others]))
            alike = np.concatenate(
                [
                    at[similarity(signatures[ones[at]], signatures[others[at]]) >= least]
                    for at in _blocks(worth)
                ]
            )
            groups = join(groups, ones[alike], others[alike])
    return groups


def join(groups: np.ndarray, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Merges the groups of each pair of rows. A group is known by its first row, before and after."""
    groups = groups.copy()
    while (apart := groups[ones] != groups[others]).any():
        ones, others = ones[apart], others[apart]
        a, b = groups[ones], groups[others]
        np.minimum.at(groups, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(groups, further := groups[groups]):
            groups = further
    return groups


def _codes(signatures: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each sort, 64 bits a row."""
    mean = sum(_directions(signatures[at]).sum(axis=0) for at in _blocks(rows)) / np.float32(len(rows) or 1)
    chance = np.random.RandomState(0)  # Unlike a Generator's, its stream is the same in every NumPy.
    # Planes through the mean part images that share their outline, as aligned faces do. But they also part
    # copies of a picture that makes up most of the dataset, so the others go through zero.
    for centre in (0, mean) * (_SORTS // 2):
        planes = chance.standard_normal((_BAND**2 - 1, 64)).astype(np.float32)
        sides = ((_directions(signatures[at]) - centre) @ planes > 0 for at in _blocks(rows))
        yield np.concatenate([np.packbits(block).view(">u8") for block in sides]).astype(np.uint64)


def _directions(signatures: np.ndarray) -> np.ndarray:
    spectra = signatures["spectrum"].astype(np.float32)
    return spectra / np.sqrt(np.einsum("ij,ij->i", spectra, spectra)).clip(1)[:, None]


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _BLOCK + 1)
