"""Going."""

from beam_pipelines.format.manifest import Manifest


def with_history(manifest: Manifest, original: Manifest) -> Manifest:
    return manifest
