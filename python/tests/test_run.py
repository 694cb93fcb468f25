import math
from pathlib import Path
from typing import Any

import pandas
import pytest

import brownian

TOTALS = """
input rain(town::String, mm::Int) in
let add = replace Rain:t:a, Rain:t:b by Rain:t:a + b in
< add, for t:mm in rain yield Rain:t:mm >
"""
ROWS = [("Lima", 1), ("Total", 5), ("Lima", 2)]
FRAME = pandas.DataFrame(ROWS, columns=["town", "mm"])
EXPECTED = {"Rain": [{"field1": "Lima", "field2": 3}, {"field1": "Total", "field2": 5}]}


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        iter(ROWS),
        [{"mm": mm, "town": town} for town, mm in ROWS],
        {"mm": FRAME["mm"].to_numpy(), "town": FRAME["town"]},
        FRAME[["mm", "town"]],
        FRAME.set_index("town"),
        pandas.DataFrame(ROWS),
        b"Lima,1\nTotal,5\nLima,2\n",
    ],
)
def test_every_kind_of_table_gives_the_same(table: Any) -> None:
    assert brownian.run(TOTALS, inputs={"rain": table}, frames=False) == EXPECTED


def test_paths_and_a_throw_away_grid(tmp_path: Path) -> None:
    (tmp_path / "rain.hocl").write_text(TOTALS)
    FRAME.to_json(tmp_path / "rain.json", orient="records")
    result = brownian.run(tmp_path / "rain.hocl", {"rain": tmp_path / "rain.json"}, peers=2)
    assert result["Rain"].to_dict("records") == EXPECTED["Rain"]


def test_missing_values_and_infinities_go_there_and_back() -> None:
    frame = pandas.DataFrame({"n": [1, 2, 3], "x": [0.1, math.nan, math.inf], "k": pandas.array([None, 7, 8], "Int64")})
    result = brownian.run("input t(n::Int, x::Float?, k::Int?) in < ...t >", {"t": frame})["untagged"]
    assert result.fillna(-1).values.tolist() == [[1, 0.1, -1], [2, -1, 7], [3, math.inf, 8]]


def test_parameters_keep_their_types() -> None:
    program = 'param s = "" in param x = 0.0 in param b = false in param l = [] in < P:s:x:b:l >'
    params = {"s": '-a "b"', "x": 1e-7, "b": True, "l": [-1, 'é\n"', (2, 3)]}
    assert list(brownian.run(program, params=params, frames=False)["P"][0].values()) == [
        '-a "b"',
        1e-7,
        True,
        [-1, 'é\n"', [2, 3]],
    ]


def test_a_failure_is_an_error_with_the_binarys_message_and_status() -> None:
    cases: list[tuple[str, dict[str, Any], int, str]] = [
        (TOTALS, {"rain": [("Lima", "wet")]}, 2, "in column `mm`"),
        ("input book in < ...book >", {"book": ["a line"]}, 2, "no table called `book`"),
        ("let r = replace x::Int by x / 0 in < r, 1 >", {}, 1, "division by zero"),
    ]
    for program, inputs, status, message in cases:
        with pytest.raises(brownian.Error, match=message) as failure:
            brownian.run(program, inputs)
        assert failure.value.status == status


@pytest.mark.usefixtures("node")
def test_the_local_nodes_grid_runs_a_program() -> None:
    assert brownian.run(TOTALS, {"rain": ROWS}, grid=True, frames=False) == EXPECTED
