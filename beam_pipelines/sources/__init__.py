"""The input formats: one module each, behind the protocol in `base`, chosen by `detect`."""
