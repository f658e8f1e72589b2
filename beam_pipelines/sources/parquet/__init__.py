"""Parquet files of images, as the Hugging Face hub ships them."""
