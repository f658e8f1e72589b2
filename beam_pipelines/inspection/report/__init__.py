"""The report on a dataset: `graph` runs `measure` on every record and `conclude` once; `page` shows it."""
