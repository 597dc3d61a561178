"""Run the `DISTRIBUTED_CASES` of every test module in this directory on two and on three ranks."""

import contextlib
import importlib
from pathlib import Path

import pytest
from ranks import RankPool

pytestmark = pytest.mark.slow

MODULE_NAMES = [
    path.stem for path in sorted(Path(__file__).parent.glob("test_*.py")) if "\nDISTRIBUTED_CASES" in path.read_text()
]
CASES = [case for name in MODULE_NAMES for case in importlib.import_module(name).DISTRIBUTED_CASES]


@pytest.fixture(scope="module", params=[2, 3], ids="{}-ranks".format)
def rank_pool(request):
    with contextlib.closing(RankPool(request.param, MODULE_NAMES)) as pool:
        yield pool


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.__module__}.{case.__name__}")
def test_case_passes_on_every_rank(rank_pool, case, tmp_path):
    rank_pool.run_case(case, tmp_path / "output")


def fail_on_rank_1(rank, world_size, output_directory):
    if rank == 1:
        pytest.fail("expected failure")


def test_a_failure_on_one_rank_is_reported_and_the_next_case_runs(rank_pool, tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)Rank 1 failed.*expected failure"):
        rank_pool.run_case(fail_on_rank_1, tmp_path)
    rank_pool.run_case(importlib.import_module("test_distributed").check_large_table, tmp_path)
