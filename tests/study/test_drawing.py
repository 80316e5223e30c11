import json
import random
import shutil
import subprocess
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import study
from tinygrad_mlp.study.layout import arrange


def texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_the_picture_has_each_value_and_final_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Graphviz
    x = tm.Value(3, label="x")
    study.draw(x * x).save(tmp_path / "graph.SVG")
    assert texts((tmp_path / "graph.SVG").read_bytes()) == [
        *("x", "value", "3", "grad", "6"),
        *("loss = x * x", "value", "9", "grad", "1"),
    ]
    assert x.grad == 0


def test_a_large_tensor_shows_shape_and_norm():
    w = tm.Tensor([[1.0] * 20] * 20, requires_grad=True, label="w")
    assert texts(study.draw(2 * w.sum()).svg)[:5] == [
        *("w  (20, 20)", "value", "norm 20", "grad", "norm 40")
    ]


def test_a_hostile_label_stays_text_in_svg(hostile, spelled_out):
    assert texts(study.draw(-tm.Value(1, label=hostile + "\0\ud800")).svg)[0] == (
        spelled_out + "\\x00\\ud800"
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_the_same_graph_and_text(tmp_path, hostile, spelled_out):
    x = tm.Value(3, label=hostile + "&lt;é\\")
    study.draw(x * x + x).save(tmp_path / "graph.dot")
    run = subprocess.run(["dot", "-Tjson", tmp_path / "graph.dot"], capture_output=True, check=True)
    graph = json.loads(run.stdout)
    assert run.stderr == b""
    assert {(edge["tail"], edge["head"]) for edge in graph["edges"]} == {(0, 1), (0, 2), (1, 2)}
    lines = [part["text"] for part in graph["objects"][0]["_ldraw_"] if "text" in part]
    assert lines == [spelled_out + "&lt;é\\", "value 3", "grad  7"]


def test_an_unknown_suffix_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"'\.svg', '\.dot', '\.html', not '\.png'"):
        study.draw(tm.Value(1)).save(tmp_path / "graph.png")
    assert not list(tmp_path.iterdir())


def test_a_graph_past_the_limit_is_refused_before_any_walk():
    walks = []
    x = tm.Tensor(1.0, requires_grad=True)
    x.register_hook(walks.append)
    for _ in range(499):
        x = x + 1
    with pytest.raises(ValueError, match=r"501 nodes.*limit is 500.*one sample.*explain"):
        study.draw(x + 1)
    assert not walks
    assert study.draw(x).svg.count('class="node"') == 500


@pytest.mark.parametrize("seed", range(30))
def test_nothing_overlaps_in_a_random_graph(seed):
    rng = random.Random(seed)
    count, reach = rng.randint(2, 60), rng.choice([1, 3, 60])
    inputs = [[] for _ in range(count)]
    for source in range(count - 1):
        for _ in range(rng.randint(1, 2)):
            inputs[rng.randint(source + 1, min(source + reach, count - 1))].append(source)
    layout = arrange([(rng.randint(50, 300), rng.randint(40, 150)) for _ in inputs], inputs)

    assert set(layout.arrows) == {(x, user) for user in range(count) for x in inputs[user]}
    slots = {slot for arrow in layout.arrows.values() for slot in arrow}
    areas = [(s.x, s.y - s.height / 2, s.x + s.width, s.y + s.height / 2) for s in slots]
    for a, b in combinations(areas, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    for (x0, y0), (x1, y1) in (ends for slot in slots for ends in pairwise(slot.detour)):
        assert 0 < x1 < layout.width
        for left, top, right, bottom in areas:
            assert max(x0, x1) < left or right < min(x0, x1) or y1 < top or bottom < y0
    for left, top, right, bottom in areas:
        assert 0 < left < right < layout.width and 0 < top <= bottom < layout.height
