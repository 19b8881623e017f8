"""The shipped Bi-LSTM and its fit. Unlike the paper's, it predicts the change, and uses nearby levels."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from windvane.domain.records import Floats
from windvane.inference import profile
from windvane.inference.profile import OUTPUT, PAST_HOURS, Profiles, build_history
from windvane_training.datasets.profiles import get_truth, transform_cases
from windvane_training.models.fitting import set_seed

WIND_COLUMNS = (*profile.WIND, *profile.NEARBY_WIND)
INPUT = profile.describe_history_tensor((*WIND_COLUMNS, *profile.CONTEXT))
WIND_COUNT = len(WIND_COLUMNS) // 2

UNITS = 16
# Normalization scales, in m/s.
CHANGE, SHEAR, SPEED = 0.7, 2.0, 5.0
# The pressure input is clipped to the range of the training levels.
TOP_HPA, BOTTOM_HPA = 875, 1000
# ERA5's wind jumps at 10Z and 22Z. These are the newest hours at which a jump is next or lies in the history.
JUMP_HOURS = (9, 10, 11, 0, 1)

BATCH_SIZE = 512
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.4
LOG_SCALES = (-0.6, 0.3)
# A steady wind of about this size is added, so that the network cannot memorize the few training days.
DRIFT_MS = 1.5
# A user's table may lack a position, and an instrument has none of ERA5's jumps. So the hemisphere, the solar
# time and the UTC hour are each corrupted at this rate, and the network does not depend on them.
CORRUPTION_RATE = 0.06
GROUPS, GROUPS_WITH_FEWER_LEVELS = 20, 3


def build_member(*, unroll: bool) -> keras.Model:
    """Build one ensemble member. Unrolled, it trains faster; rolled, it exports as fused LSTM nodes."""
    history = keras.Input(INPUT.shape)
    level_hpa, hemisphere, solar_angle, utc_hour = ops.split(history[:, -1, len(WIND_COLUMNS) :], 4, axis=-1)
    # Negate v in the southern hemisphere, where winds rotate the other way.
    mirror = ops.concatenate([ops.ones_like(hemisphere), hemisphere], axis=-1)
    winds = history[:, :, : len(WIND_COLUMNS)] * ops.tile(mirror, (1, WIND_COUNT))[:, None]
    changes = (winds[:, 1:] - winds[:, :-1]) / CHANGE
    newest = winds[:, -1, :2]
    state = ops.concatenate(
        [
            newest / SPEED,
            ops.sqrt(ops.sum(newest * newest, axis=-1, keepdims=True)) / SPEED,
            (winds[:, -1, 2:] - ops.tile(newest, (1, WIND_COUNT - 1))) / SHEAR,
            (ops.clip(level_hpa, TOP_HPA, BOTTOM_HPA) - 940) / 50,
            *_encode_time(solar_angle, utc_hour),
        ],
        axis=-1,
    )
    summary = layers.RepeatVector(PAST_HOURS - 1)(layers.Dense(8, "swish")(state))
    encoded = layers.Bidirectional(layers.LSTM(UNITS, unroll=unroll))(ops.concatenate([changes, summary], -1))
    features = ops.concatenate([encoded, layers.Flatten()(changes), state], axis=-1)
    hidden = layers.Dense(96, "swish")(layers.Dense(128, "swish")(features))
    change = layers.Dense(2)(ops.concatenate([hidden, features], axis=-1))
    return keras.Model(history, (newest + change) * mirror, name="bilstm")


def fit_ensemble(cases: Profiles, members: int, steps: int) -> keras.Model:
    """Fit `members` networks for `steps` batches each, and return a model that averages them."""
    trained = [_fit_member(cases, steps, seed) for seed in range(members)]
    history = keras.Input(INPUT.shape, name=INPUT.name)
    outputs = []
    for index, source in enumerate(trained):
        member = build_member(unroll=False)
        member.name = f"member_{index}"
        member.set_weights(source.get_weights())
        outputs.append(member(history))
    return keras.Model({INPUT.name: history}, {OUTPUT.name: ops.mean(ops.stack(outputs), axis=0)})


def _encode_time(solar_angle: Any, utc_hour: Any) -> list[Any]:
    """Return three harmonics of the solar time, and the closeness to each of `JUMP_HOURS`."""
    harmonics = solar_angle * np.array([1, 2, 3], dtype=np.float32)
    from_jump = (utc_hour - np.array(JUMP_HOURS, dtype=np.float32)) * (math.pi / 6)
    at_jump = ops.relu((ops.cos(from_jump) - math.cos(math.pi / 6)) / (1 - math.cos(math.pi / 6)))
    return [ops.sin(harmonics), ops.cos(harmonics), at_jump]


def _fit_member(cases: Profiles, steps: int, seed: int) -> keras.Model:
    """Build one ensemble member from `seed`, and fit it for `steps` batches."""
    set_seed(seed)
    model = build_member(unroll=True)
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=WEIGHT_DECAY), "mae", jit_compile=True)
    batches = _generate_batches(cases, np.random.default_rng(seed))
    model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)
    return model


def _generate_batches(cases: Profiles, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
    """Yield shuffled (history, truth) batches of newly augmented `cases`, indefinitely."""
    while True:
        groups = np.array_split(rng.permutation(len(cases)), GROUPS)
        parts = [_augment_cases(cases[rows], rng) for rows in groups]
        for index in range(GROUPS_WITH_FEWER_LEVELS):
            count = len(cases.level_hpa)
            levels = rng.choice(count, rng.integers(1, count), replace=False)
            parts[index] = parts[index].select_levels(np.sort(levels))
        history = np.concatenate([build_history(part, INPUT.columns) for part in parts])
        truth = np.concatenate([get_truth(part).reshape(-1, 2) for part in parts], dtype=np.float32)
        order = np.resize(rng.permutation(len(truth)), (1 + len(truth) // BATCH_SIZE, BATCH_SIZE))
        yield from ((history[rows], truth[rows]) for rows in order)


def _augment_cases(cases: Profiles, rng: np.random.Generator) -> Profiles:
    """Transform the cases at random. The rotation is uniform, so no local coast or terrain is learned."""
    count = len(cases)
    mirrored, wrong_sun, wrong_hour = rng.random((3, count)) < CORRUPTION_RATE
    offset_h = wrong_hour * rng.integers(24, size=count)
    return transform_cases(
        replace(cases, epoch_h=cases.epoch_h + offset_h[:, None]),
        drift_ms=rng.normal(0, DRIFT_MS, (count, 2)),
        turn_deg=rng.uniform(0, 360, count),
        scale=np.exp(rng.uniform(*LOG_SCALES, count)),
        mirrored=np.where(mirrored, -1.0, 1.0),
        east_h=wrong_sun * rng.uniform(0, 24, count) - offset_h,
    )
