"""The entry point of `python -m beam_pipelines.convert`, which is `beam-pipelines convert`."""

import sys

from beam_pipelines import cli

if __name__ == "__main__":
    cli.main(["convert", *sys.argv[1:]])
