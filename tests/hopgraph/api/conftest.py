from tests.trainers.conftest import tiny_datasets  # noqa: F401
