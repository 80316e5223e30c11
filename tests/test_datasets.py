import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pooch
import pytest

from tinygrad_mlp import datasets

NAME = "breast-cancer-wisconsin.data"
# Made up, in the published layout. Every seventh row has a gap.
TABLE = "".join(
    f"{row},{row % 10 + 1},1,1,1,2,{'?' if row % 7 == 0 else 3},3,1,1,{2 + row % 2 * 2}\n"
    for row in range(699)
).encode()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server that stands for every address, and an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.content = [], 200, TABLE
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    address = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(datasets, "_ADDRESSES", dict.fromkeys(datasets._ADDRESSES, address))
    monkeypatch.setitem(datasets._SHA256, f"wisconsin/{NAME}", hashlib.sha256(TABLE).hexdigest())
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path)
    monkeypatch.delenv("TINYGRAD_MLP_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    thread.join()
    server.server_close()


def test_a_file_is_downloaded_once(server):
    X, y = datasets.wisconsin()
    again, _ = datasets.wisconsin()
    complete = np.array([row for row in range(699) if row % 7])
    assert server.requests == [f"/{NAME}"]
    assert np.array_equal(X[:, 0], complete % 10 + 1)
    assert np.array_equal(y, complete % 2)
    assert np.array_equal(X, again)


def test_a_damaged_download_is_fetched_again(server, tmp_path):
    datasets.wisconsin()
    (tmp_path / "wisconsin" / NAME).write_bytes(TABLE[:100])
    assert datasets.wisconsin()[0].shape == (599, 9)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("status", "content"), [(503, b""), (200, TABLE[:-40])], ids=["down", "cut"]
)
def test_a_failed_download_says_where_to_put_the_file(server, tmp_path, status, content):
    server.status, server.content = status, content
    with pytest.raises(OSError, match="could not be downloaded") as caught:
        datasets.wisconsin()
    assert str(tmp_path / "wisconsin" / NAME) in str(caught.value)
    assert not list((tmp_path / "wisconsin").iterdir())


def test_a_named_folder_is_never_filled_from_the_network(server, monkeypatch, tmp_path):
    monkeypatch.setenv("TINYGRAD_MLP_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError) as caught:
        datasets.mnist()
    assert str(tmp_path / "mnist" / "train-images-idx3-ubyte.gz") in str(caught.value)
    assert server.requests == []


IDX_HEADER = np.array([0x803, 60_000, 28, 28], ">u4").tobytes()


@pytest.mark.parametrize(
    ("load", "file", "content"),
    [
        (datasets.wisconsin, f"wisconsin/{NAME}", TABLE[:5000]),
        (datasets.wisconsin, f"wisconsin/{NAME}", b""),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz", gzip.compress(IDX_HEADER)[:-9]),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz", gzip.compress(IDX_HEADER + b"12")),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz", gzip.compress(b"something else")),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz", b"<html>not found</html>"),
    ],
    ids=["cut table", "empty", "cut archive", "cut images", "foreign", "no archive"],
)
def test_a_damaged_file_is_named(monkeypatch, tmp_path, load, file, content):
    path = tmp_path / file
    path.parent.mkdir()
    path.write_bytes(content)
    monkeypatch.setenv("TINYGRAD_MLP_DATA", str(tmp_path))
    with pytest.raises(OSError, match="truncated or damaged") as caught:
        load()
    assert str(path) in str(caught.value)


def test_a_copy_that_was_compressed_again_loads(monkeypatch, tmp_path):
    (tmp_path / "mnist").mkdir()
    for name, shape in [("images-idx3", (3, 28, 28)), ("labels-idx1", (3,))]:
        header = np.array([0x800 + len(shape), *shape], ">u4").tobytes()
        content = gzip.compress(header + np.full(shape, 7, np.uint8).tobytes(), compresslevel=1)
        (tmp_path / "mnist" / f"t10k-{name}-ubyte.gz").write_bytes(content)
    monkeypatch.setenv("TINYGRAD_MLP_DATA", str(tmp_path))
    images, labels = datasets._images("mnist", "t10k", 3)
    assert images.shape == (3, 28, 28) and (images == 7).all() and images.flags.writeable
    assert labels.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("load", "first_labels"),
    [(datasets.mnist, [5, 0, 4, 1, 9]), (datasets.fashion_mnist, [9, 0, 0, 3, 0])],
)
def test_the_image_sets(large_data, load, first_labels):
    (X, y), (X_test, y_test) = load()
    assert (X.shape, X.dtype, X_test.shape) == ((60_000, 28, 28), np.uint8, (10_000, 28, 28))
    assert y[:5].tolist() == first_labels
    assert set(y_test) == set(range(10))


def test_wisconsin(large_data):
    X, y = datasets.wisconsin()
    assert X.shape == (683, 9)
    assert X[0].tolist() == [5, 1, 1, 1, 2, 1, 3, 1, 1]
    assert np.bincount(y).tolist() == [444, 239]
