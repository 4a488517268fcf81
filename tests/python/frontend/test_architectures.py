from pathlib import Path

import pytest

from .architectures import page, sweep


@pytest.mark.slow
def test_the_table_of_architectures_is_true():
    rows = sweep()
    assert [row.family for row in rows if row.refusal and not row.kind] == []
    assert sum(row.kind == "Dense" for row in rows) <= 10
    assert page(rows) == (Path(__file__).parents[3] / "docs" / "architectures.md").read_text()
