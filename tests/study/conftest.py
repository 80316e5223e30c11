import sys

import pytest


@pytest.fixture
def hostile():
    """Markup, quotes, mathtext that does not parse, a terminal escape and a line break."""
    return '<b>"a" & {b}</b> $\\nope$ \x1b[31m\n</script>\\N'


@pytest.fixture
def spelled_out():
    """What a reader should see of `hostile`."""
    return '<b>"a" & {b}</b> $\\nope$ \\x1b[31m\\n</script>\\N'


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
