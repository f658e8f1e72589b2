"""What happens to one image: codecs, ops and their DoFns."""
