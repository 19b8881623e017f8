"""The training loop that the networks share: seeded, with early stopping on a later period."""

import logging
from typing import Any

import keras
import numpy as np

from windvane.domain.records import Floats

logger = logging.getLogger(__name__)

SEED = 0
LEARNING_RATE = 5e-3
PREDICTION_BATCH_SIZE = 4096

Batch = tuple[Any, ...]
"""Inputs, targets and optional sample weights."""


def set_seed(seed: int = SEED) -> None:
    """Seed Python, NumPy and TensorFlow. Call it before a network is built."""
    keras.utils.set_random_seed(seed)


def compile_with_adam(
    model: keras.Model, loss: Any, case_count: int, max_epochs: int, batch_size: int = 512, **options: Any
) -> None:
    """Compile `model` with Adam and a learning rate that decays to zero over `max_epochs`."""
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, max_epochs * -(-case_count // batch_size))
    model.compile(keras.optimizers.Adam(rate), loss, **options)


def predict_eagerly(model: keras.Model, inputs: Floats) -> Floats:
    """Run `model` in batches without the tracing of `predict`, which takes longer than the computation."""
    starts = range(0, len(inputs), PREDICTION_BATCH_SIZE)
    return np.concatenate([model(inputs[i : i + PREDICTION_BATCH_SIZE], training=False) for i in starts])


def fit_with_early_stopping(
    model: keras.Model, training: Batch, validation: Batch, max_epochs: int, batch_size: int = 512
) -> float:
    """Fit `model`, restore the weights of its best epoch, and return that epoch's validation loss."""
    stopping = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
    losses = model.fit(
        *training[:2],
        sample_weight=training[2] if training[2:] else None,
        validation_data=validation,
        batch_size=batch_size,
        validation_batch_size=8 * batch_size,
        epochs=max_epochs,
        callbacks=[stopping],
        verbose=0,
    ).history["val_loss"]
    logger.info("%s: validation loss %.4f after %d epochs", model.name, min(losses), len(losses))
    return float(min(losses))
