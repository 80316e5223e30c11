"""Load damaged model files. Each must give a ValueError, or else an object that can be used."""

import contextlib
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from fuzzing import fuzz
from safetensors.numpy import load, save

import tinygrad_mlp as tm
from tinygrad_mlp import estimators, nn, optim
from tinygrad_mlp.io.file import checksum_of

X, y = np.random.default_rng(0).standard_normal((12, 3)), np.arange(12) % 2
VALUES = [
    *(None, True, -1, 0, 1, 3, 2**31, 2**63, 10**400, 0.5, 1e308, float("nan"), "", "x", "\udc80"),
    *(
        [],
        [[]],
        [0] * 1000,
        {},
        {"$tuple": [0]},
        {"$array": "model.0.bias"},
        {"$float": "inf"},
        {"$items": 1},
    ),
    *("F64", "I8", "BF16", "float16", "object", "Linear", "LBFGS", "mse", {"$code": "print"}),
    *({"$array": "model.0.bias", "dtype": dtype, "shape": [-1]} for dtype in ("O", "U1", "M8[s]")),
    *({"$objects": [None], "shape": [1]}, {"class": "MLP", "layers": [""]}),
]


def originals() -> Iterator[Any]:
    shared = nn.Linear(3, 3)
    yield nn.Sequential(nn.Flatten(), shared, nn.LeakyReLU(), shared, nn.LayerNorm(3), nn.Softmax())
    yield nn.Perceptron(3)
    yield estimators.MLPClassifier((2,), dropout=0.1, random_state=0).partial_fit(
        X, y, classes=[0, 1]
    )
    yield estimators.Perceptron(random_state=np.random.RandomState(0)).fit(X, y.astype(str))
    schedules = [
        partial(optim.StepLR, step_size=2),
        partial(optim.CosineAnnealingLR, T_max=5, interval="step"),
        optim.ReduceLROnPlateau,
    ]
    for number, (name, method) in enumerate(optim.OPTIMIZERS.items()):
        model = nn.MLP([3, 4, 2], **({} if name == "lbfgs" else {"norm": "batch", "dropout": 0.1}))
        optimizer = method(model.parameters())
        trainer = tm.Trainer(
            model,
            partial(nn.cross_entropy, label_smoothing=0.1, class_weight=np.ones(2)),
            optimizer,
            metrics=["accuracy"],
            schedule=None if name == "lbfgs" else schedules[number % 3](optimizer),
        )
        trainer.fit(X, y, epochs=2, validation_split=0.25, verbose=False)
        yield trainer


def places(tree: Any) -> Iterator[tuple[Any, Any]]:
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def damage_json(rng: random.Random, text: str | bytes) -> str:
    tree = json.loads(text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        if not (choices := list(places(tree))):
            break
        (holder, key), (other, other_key) = rng.choices(choices, k=2)
        if rng.random() < 0.15:
            del holder[key]
        else:
            value = rng.choice([rng.choice(VALUES), rng.choice(VALUES), other[other_key]])
            holder[key] = json.loads(json.dumps(value))
    depth = 100_000 if rng.random() < 0.002 else 0
    return "[" * depth + json.dumps(tree) + "]" * depth


def damage_array(rng: random.Random, array: np.ndarray) -> np.ndarray:
    shape = rng.choice([array.shape] * 3 + [(), (0,), (array.size + 1,), (*array.shape, 1)])
    dtype = rng.choice([array.dtype] * 3 + [bool, np.uint8, np.int64, np.float64])
    return np.full(shape, rng.choice([0, -1, 0.5, 1e18, 1e300, np.nan, -np.inf])).astype(dtype)


def damage(rng: random.Random, content: bytes) -> bytes:
    kind = rng.random()
    if kind < 0.2:
        start = rng.randrange(len(content))
        end = rng.choice([start + 1, start + 1, start + 8, len(content)])
        return content[:start] + rng.randbytes(rng.choice([0, 1, 1, 8])) + content[end:]
    end = 8 + int.from_bytes(content[:8], "little")
    if kind < 0.3:
        text = damage_json(rng, content[8:end])
        return len(text).to_bytes(8, "little") + text.encode() + content[end:]
    # The rest get a right checksum, so that they reach the code behind it.
    metadata, arrays = json.loads(content[8:end])["__metadata__"], load(content)
    arrays = dict(sorted(arrays.items()))
    if kind < 0.45:
        name = rng.choice(list(arrays))
        arrays[name] = damage_array(rng, arrays[name])
    else:
        metadata["tinygrad_mlp"] = damage_json(rng, metadata["tinygrad_mlp"])
    metadata["tinygrad_mlp_crc32"] = checksum_of(metadata["tinygrad_mlp"], arrays)
    return save(arrays, metadata)


def run_case(files: list[bytes], path: Path, rng: random.Random, tally: Counter) -> None:
    path.write_bytes(damage(rng, rng.choice(files)))
    try:
        loaded = tm.load(path)
    except ValueError as error:
        tally["refused by the checksum" if "checksum" in str(error) else "refused"] += 1
        return
    tally["loaded"] += 1
    # It may be nonsense now, such as a model with every parameter frozen.
    with contextlib.suppress(ValueError, TypeError, RuntimeError, ArithmeticError):
        if isinstance(loaded, tm.Trainer):
            loaded.fit(X, y, max_steps=1, validation_split=0.25, verbose=False)
        elif isinstance(loaded, nn.Module):
            tm.predict(loaded, X)
        else:  # an estimator's attributes are its own to check, so it need only not crash
            with contextlib.suppress(AttributeError, LookupError):
                loaded.partial_fit(X, loaded.predict(X))
        tally["used"] += 1


if __name__ == "__main__":
    tm.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path, files = Path(folder, "model.safetensors"), []
        for original in originals():
            tm.save(original, path)
            files.append(path.read_bytes())
        released = Path(__file__).parents[1] / "tests" / "io" / "released"
        for name in ("model_layers", "trainer_mid_epoch", "trainer_adam"):
            files.append((released / f"{name}.safetensors").read_bytes())
        tally = fuzz(partial(run_case, files, path))
    assert tally["cases"] < 300 or min(tally["used"], tally["refused"]) > tally["cases"] / 30
