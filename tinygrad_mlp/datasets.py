"""The data sets of the reference experiments.

Files are read from the folder in `TINYGRAD_MLP_DATA`, if that is set, and then nothing is ever
downloaded. Otherwise each is downloaded once into the user's cache, and its checksum is verified.
"""

import gzip
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from .kernels.storage import Array

__all__ = ["FASHION_MNIST_CLASSES", "fashion_mnist", "mnist", "wisconsin"]

Labelled = tuple[Array, Array]

FASHION_MNIST_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)

_ADDRESSES = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
    "wisconsin": "https://archive.ics.uci.edu/ml/machine-learning-databases/breast-cancer-wisconsin/",
}

_SHA256 = {
    "mnist/train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "mnist/train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
    "mnist/t10k-images-idx3-ubyte.gz": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
    ),
    "mnist/t10k-labels-idx1-ubyte.gz": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
    ),
    "fashion-mnist/train-images-idx3-ubyte.gz": (
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
    ),
    "fashion-mnist/train-labels-idx1-ubyte.gz": (
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
    ),
    "fashion-mnist/t10k-images-idx3-ubyte.gz": (
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
    ),
    "fashion-mnist/t10k-labels-idx1-ubyte.gz": (
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
    ),
    "wisconsin/breast-cancer-wisconsin.data": (
        "402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64"
    ),
}


def mnist() -> tuple[Labelled, Labelled]:
    """Handwritten digits: `(X, y), (X_test, y_test)`, with 60,000 and 10,000 rows.

    Images are uint8 (n, 28, 28) and labels int64. By Yann LeCun and Corinna Cortes, from NIST
    data; CC BY-SA 3.0.
    """
    return _images("mnist", "train", 60_000), _images("mnist", "t10k", 10_000)


def fashion_mnist() -> tuple[Labelled, Labelled]:
    """Pictures of clothes, laid out as `mnist()`. `FASHION_MNIST_CLASSES` names the labels.

    By Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando SE (arXiv:1708.07747); MIT licence.
    """
    return _images("fashion-mnist", "train", 60_000), _images("fashion-mnist", "t10k", 10_000)


def wisconsin() -> Labelled:
    """The original Wisconsin breast cancer data: `(X, y)`, its 683 complete rows in file order.

    X is float32 (683, 9), with scores from 1 to 10, and y is 1 for malignant. By Dr. William H.
    Wolberg, University of Wisconsin Hospitals, Madison; CC BY 4.0.
    """
    table = _load("wisconsin", "breast-cancer-wisconsin.data", _read_wisconsin)
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, 1:10].astype(np.float32), (table[:, 10] == 4).astype(np.int64)


def _images(folder: str, part: str, rows: int) -> Labelled:
    images = _load(folder, f"{part}-images-idx3-ubyte.gz", partial(_read_idx, (rows, 28, 28)))
    labels = _load(folder, f"{part}-labels-idx1-ubyte.gz", partial(_read_idx, (rows,)))
    return images, labels.astype(np.int64)


def _read_idx(shape: tuple[int, ...], path: Path) -> Array:
    """An IDX file of bytes: a type code with the number of axes, their sizes, then the data."""
    header = np.array([0x800 + len(shape), *shape], ">u4").tobytes()
    content = gzip.decompress(path.read_bytes())
    if not content.startswith(header):
        raise ValueError(f"it does not hold bytes of shape {shape}")
    return np.frombuffer(content, np.uint8, offset=len(header)).reshape(shape).copy()


def _read_wisconsin(path: Path) -> Array:
    """Each line is an id, nine scores and the class (2 or 4). A missing score is "?"."""
    lines = path.read_text().replace("?", "nan").split()
    table = np.array([[float(field) for field in line.split(",")] for line in lines])
    if table.shape != (699, 11):
        raise ValueError(f"it holds a table of shape {table.shape}, not (699, 11)")
    return table


def _load(folder: str, name: str, read: Callable[[Path], Array]) -> Array:
    address = _ADDRESSES[folder] + name
    if root := os.environ.get("TINYGRAD_MLP_DATA"):
        # No checksum here: a user's copy may have been compressed again.
        path = Path(root).expanduser() / folder / name
    else:
        path = _download(address, folder, name)
    remedy = f"Get {address} and put it at {path}"
    try:
        return read(path)
    except FileNotFoundError:
        raise FileNotFoundError(f"{name} is not in TINYGRAD_MLP_DATA. {remedy}") from None
    except (EOFError, ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise OSError(f"{name} is truncated or damaged ({error}). {remedy}") from error


def _download(address: str, folder: str, name: str) -> Path:
    import pooch

    cache = Path(pooch.os_cache("tinygrad_mlp")) / folder
    try:
        return Path(pooch.retrieve(address, _SHA256[f"{folder}/{name}"], name, cache))
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        raise OSError(
            f"{name} could not be downloaded whole. Get {address} and put it at {cache / name}, "
            f"or set TINYGRAD_MLP_DATA to a folder that holds {folder}/{name}. Cause: {error}"
        ) from error
