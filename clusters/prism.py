"""Builds Prism, if the cache lacks it, and prints its path for --prism_location: python -m clusters.prism"""

import sys

from clusters.errors import ClusterError
from clusters.fetch import prism_binary

if __name__ == "__main__":
    try:
        print(prism_binary())
    except ClusterError as error:
        sys.exit(f"error: {error}")
