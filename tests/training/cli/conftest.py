from tests.training.eager import configure_tensorflow  # noqa: F401
