import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tinygrad_mlp as tm


@pytest.fixture(autouse=True)
def three_threads():
    before = tm.get_num_threads()
    tm.set_num_threads(3)
    yield
    tm.set_num_threads(before)


def test_threadpoolctl_lists_the_kernels_once():
    pools = [pool for pool in threadpool_info() if pool["internal_api"] == "tinygrad_mlp"]
    assert [pool["num_threads"] for pool in pools] == [3]


@pytest.mark.parametrize(("user_api", "expected"), [(None, 1), ("blas", 1), ("openmp", 3)])
def test_a_limit_applies_and_is_lifted(user_api, expected):
    with threadpool_limits(1, user_api):
        assert tm.get_num_threads() == expected
    assert tm.get_num_threads() == 3
