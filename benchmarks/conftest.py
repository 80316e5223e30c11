"""The suite's options, its session of workers, and its report."""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from suite import all_cases, scaling_cases

from tinygrad_mlp.bench import report
from tinygrad_mlp.bench.harness import Session

_SESSION = pytest.StashKey[Session]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tinygrad_mlp").addoption
    add("--json", type=Path, help="save every measurement, after each case")
    add("--against", type=Path, help="for tuning: time only our side, against a saved run's peers")
    add(
        "--seed", type=int, help="of the random configurations (default: the saved run's, or fresh)"
    )


def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    earlier = json.loads(options.against.read_text()) if options.against else None
    if options.seed is None:
        options.seed = earlier["seed"] if earlier else secrets.randbelow(10**6)
    config.stash[_SESSION] = Session(earlier)
    config.stash[_SESSION].record["seed"] = options.seed


def pytest_report_header(config: pytest.Config) -> str:
    return f"random configurations: --seed={config.option.seed}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", all_cases(metafunc.config.option.seed), ids=str)
    if "scaled_case" in metafunc.fixturenames:
        metafunc.parametrize("scaled_case", scaling_cases(metafunc.config.option.seed), ids=str)


@pytest.fixture(scope="session")
def _open_session(pytestconfig: pytest.Config) -> Iterator[Session]:
    with closing(pytestconfig.stash[_SESSION]) as session:
        yield session


@pytest.fixture
def session(_open_session: Session, pytestconfig: pytest.Config) -> Iterator[Session]:
    yield _open_session
    if pytestconfig.option.json:
        pytestconfig.option.json.write_text(json.dumps(_open_session.record, indent=1))


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    record = config.stash[_SESSION].record
    if record["cases"] or record["scaling"] or record["figures"]:
        terminalreporter.section("ratios, worst first")
        terminalreporter.line(report.worst_first(record))
