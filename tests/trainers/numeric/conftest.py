from tests.pipelines.numeric.conftest import cases  # noqa: F401
