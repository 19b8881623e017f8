import gc
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import pytest


@pytest.fixture(scope="session", autouse=True)
def configure_tensorflow():
    """Disable the optimizations that take longer than they save in a fit of a few batches."""
    import keras
    import tensorflow as tf
    from tensorflow.python import pywrap_tfe

    gc.freeze()  # Keras's `clear_session` runs a full collection, which would scan all of TensorFlow
    keras.config.disable_traceback_filtering()
    tf.debugging.disable_traceback_filtering()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    # Otherwise each eager operation is wrapped in a function, which is built for each new signature.
    with patch.object(pywrap_tfe, "TFE_ContextOptionsSetRunEagerOpAsFunction"):
        tf.constant(0)


@contextmanager
def run_eagerly():
    """Disable tracing and XLA compilation, which take longer than a fit of a few batches."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Even though")  # the warning that data sets are still traced
            yield
    finally:
        tf.config.run_functions_eagerly(False)
