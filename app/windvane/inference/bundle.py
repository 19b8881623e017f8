"""A trained network: a directory with `model.onnx`, and a `card.json` that describes it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field, ValidationError

from windvane.domain.errors import WindvaneError
from windvane.domain.records import Floats

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime

MODEL_FILE, CARD_FILE = "model.onnx", "card.json"
SAMPLE_TOLERANCE = 1e-3
BundleKind = Literal["stft", "station", "risk", "aloft"]
CardScores = dict[str, dict[str, float]]
"""By metric, such as "Aegean speed MAE, m/s", and then by forecaster, baselines included."""


class BundleError(WindvaneError):
    pass


class Tensor(BaseModel, frozen=True):
    """A float32 input or output."""

    name: str
    shape: tuple[int, ...]  # without the batch axis
    columns: tuple[str, ...] = ()  # the names along the first or the last axis, in order
    unit: str


class Card(BaseModel, frozen=True):
    """A network's inputs, outputs, training data and scores. The field names are a stored format."""

    format_version: Literal[1] = 1
    kind: BundleKind
    name: str
    icao: str | None = None  # the only airport that it was trained for, if any
    pairs_with: str | None = None  # the STF-T on whose output a site's station model was fine-tuned
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    gfs_leads: tuple[int, ...] = ()
    levels_hpa: tuple[float, ...] = ()  # a profile model is valid between the lowest and the highest
    strongest_ms: float | None = None  # one in 10,000 of a station model's training reports was stronger
    window_weights: tuple[float, ...] = ()  # a risk model's, for `aviation.windows`
    outlook_weights: tuple[float, ...] = ()
    trained_on: str
    scores: CardScores = Field(default_factory=dict)  # on held-out data
    sample_inputs: dict[str, list[Any]]
    sample_outputs: dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Bundle:
    directory: Path
    card: Card
    session: onnxruntime.InferenceSession

    def run(self, **inputs: ArrayLike) -> dict[str, NDArray[np.float32]]:
        """Run the ONNX network on `inputs` as float32, and return its outputs by name."""
        feed = {name: np.asarray(values, dtype=np.float32) for name, values in inputs.items()}
        names = [output.name for output in self.card.outputs]
        return dict(zip(names, self.session.run(names, feed), strict=True))

    def run_in_batches(self, inputs: Mapping[str, Floats], batch_size: int) -> dict[str, Floats]:
        """Run `batch_size` rows at a time, since a batch that exceeds the CPU cache is slower per row."""
        row_count = len(next(iter(inputs.values())))
        outputs = {t.name: np.empty((row_count, *t.shape), np.float32) for t in self.card.outputs}
        for start in range(0, row_count, batch_size):
            rows = slice(start, start + batch_size)
            for name, output in self.run(**{name: values[rows] for name, values in inputs.items()}).items():
                outputs[name][rows] = output
        return dict(outputs)


def load_bundle(directory: Path) -> Bundle:
    """Load a bundle and run its card's sample, to reject a corrupt network or a mismatched card."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # these networks are too small to gain from more
    options.log_severity_level = 4
    try:
        card = Card.model_validate_json((directory / CARD_FILE).read_bytes())
        model = (directory / MODEL_FILE).read_bytes()
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        bundle = Bundle(directory, card, session)
        matches_sample = all(
            np.allclose(values, card.sample_outputs[name], SAMPLE_TOLERANCE, SAMPLE_TOLERANCE)
            for name, values in bundle.run(**card.sample_inputs).items()
        )
    except ValidationError:
        raise BundleError(f"{directory / CARD_FILE} is corrupt, or from a newer Windvane.") from None
    except Exception as error:  # onnxruntime's errors share no other base class
        raise BundleError(f"Cannot load the bundle in {directory}: {str(error).splitlines()[0]}") from None
    if not matches_sample:
        raise BundleError(f"The network in {directory} does not reproduce the sample outputs on its card.")
    return bundle
