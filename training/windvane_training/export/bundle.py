"""Exports a Keras network as a bundle, and checks that ONNX reproduces its outputs."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from numpy.typing import ArrayLike

from windvane.inference import bundle as bundles
from windvane.inference.bundle import Bundle, BundleError, BundleKind, Card, Tensor, load_bundle

OPSET = 17
TOLERANCE = 2e-4


def export_bundle(
    model: keras.Model,
    directory: Path,
    *,
    kind: BundleKind,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    samples: Mapping[str, ArrayLike],
    **card_fields: Any,
) -> Bundle:
    """Write `model`, which maps tensors by name, as a bundle. The first of `samples` goes on the card."""
    sample_inputs = {tensor.name: np.asarray(samples[tensor.name], np.float32) for tensor in inputs}
    predictions = model(sample_inputs, training=False)
    expected = {tensor.name: np.asarray(predictions[tensor.name]) for tensor in outputs}
    graph = _convert_to_onnx(model, inputs).SerializeToString()
    card = Card(
        kind=kind,
        name="-".join([kind, card_fields.get("icao") or "generic", hashlib.sha256(graph).hexdigest()[:8]]),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        sample_inputs={name: values[:1].tolist() for name, values in sample_inputs.items()},
        sample_outputs={name: values[:1].tolist() for name, values in expected.items()},
        **card_fields,
    )
    directory.mkdir(parents=True, exist_ok=True)
    (directory / bundles.MODEL_FILE).write_bytes(graph)
    _write_card(directory, card)
    bundle = load_bundle(directory)
    for name, values in bundle.run(**sample_inputs).items():
        if not np.allclose(values, expected[name], TOLERANCE, TOLERANCE):
            difference = np.abs(values - expected[name]).max()
            raise BundleError(f"ONNX differs from Keras in output {name} by {difference}.")
    return bundle


def update_card(bundle: Bundle, **card_fields: Any) -> Bundle:
    """Write `card_fields` to the bundle's card, and return the reloaded bundle."""
    _write_card(bundle.directory, bundle.card.model_copy(update=card_fields))
    return load_bundle(bundle.directory)


def _write_card(directory: Path, card: Card) -> None:
    """Write the card as JSON with one field per line, so that it stays readable beside the long sample."""
    lines = (card.model_dump_json(include={field})[1:-1] for field in Card.model_fields)
    (directory / bundles.CARD_FILE).write_text("{\n  " + ",\n  ".join(lines) + "\n}\n", encoding="utf-8")


def _convert_to_onnx(model: keras.Model, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    signature = [tf.TensorSpec((None, *tensor.shape), tf.float32, tensor.name) for tensor in inputs]
    names = [tensor.name for tensor in inputs]
    function = tf.function(lambda *values: model(dict(zip(names, values, strict=True)), training=False))
    graph: onnx.ModelProto = tf2onnx.convert.from_function(function, signature, opset=OPSET)[0]
    return graph
