from tests.stores.fixtures import emulators, store  # noqa: F401
