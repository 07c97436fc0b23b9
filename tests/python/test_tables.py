"""Records and tables, from Arrow, pandas, Polars and Python's own containers."""

import datetime
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import raddle

PROGRAM = raddle.compile(
    """
pub fn table(rows: (name: str, price: f64, day: i32)[n]) = rows
pub fn record(model: (weights: f32[d], bias: f32), pair: (i64, i64)) = sum(model.weights) + model.bias + f32(pair.1)
pub fn vector(x: f64[n]) = x
pub fn counts(x: i64[n]) = x
pub fn matrix(x: f64[n, d]) = x
pub fn grid(x: i64[n, d]) = x
""",
    "interp",
)
DAYS = [datetime.date(1970, 1, day) for day in (2, 3, 4)]
COLUMNS: dict[str, list] = {"Price": [1.5, 2.5, 4.0], "unused": [[1], [], [2]], "name": ["b", "a", "b"], "day": DAYS}
ARROW = pa.table(COLUMNS)
TABLES = {
    "dict": COLUMNS,
    "rows": ARROW.to_pylist(),
    "tuples": list(zip(COLUMNS["name"], COLUMNS["Price"], DAYS, strict=True)),
    "structured": np.rec.fromarrays([COLUMNS["name"], COLUMNS["Price"], [1, 2, 3]], names="name,price,day"),
    "pyarrow": ARROW,
    "chunks": pa.concat_tables([ARROW.slice(0, 1), ARROW.slice(1)]),
    "batch": ARROW.to_batches()[0],
    "sliced": pa.concat_tables([ARROW, ARROW]).combine_chunks().slice(3),
    "pandas": pd.DataFrame(COLUMNS, index=[7, 5, 6]).assign(unused=[object(), 1, "x"]),
    "categories": pd.DataFrame(COLUMNS).astype({"name": "category", "Price": "Float64", "day": "datetime64[ns]"}),
    "polars": pl.DataFrame(COLUMNS),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_binds_by_name(kind: str) -> None:
    assert [column.tolist() for column in PROGRAM.table(TABLES[kind])] == [["b", "a", "b"], [1.5, 2.5, 4], [1, 2, 3]]


def test_an_empty_table() -> None:
    empties: list[Any] = [ARROW.slice(0, 0), pl.DataFrame(COLUMNS).clear(), pd.DataFrame(COLUMNS)[:0], []]
    for given in empties:
        assert PROGRAM.table(given).price.shape == (0,)


def test_wrong_columns_are_named() -> None:
    for given in [ARROW.drop_columns("day"), pd.DataFrame(COLUMNS).drop(columns="day")]:
        with pytest.raises(raddle.DataError, match="`day`"):
            PROGRAM.table(given)
    with pytest.raises(raddle.DataError, match="differ in length"):
        PROGRAM.table(COLUMNS | {"day": DAYS[:2]})


def test_records() -> None:
    fields: dict[str, Any] = {"bias": 0.5, "weights": [1, 2]}
    for model in [fields, SimpleNamespace(**fields), namedtuple("Model", "bias weights")(**fields), ([1, 2], 0.5)]:
        assert PROGRAM.record(model, (0, 10)) == 13.5
    with pytest.raises(raddle.ArgumentError, match="must have the fields weights, bias"):
        PROGRAM.record(1, (0, 10))
    with pytest.raises(raddle.DataError, match="3 items"):
        PROGRAM.record(fields, (0, 10, 20))


def test_columns_and_frames_as_arrays() -> None:
    for column in [pa.array([0, 1, 2])[1:], pa.chunked_array([[1.0], [2.0]]), pl.Series([1, 2]), pd.Series([1.0, 2])]:
        assert PROGRAM.vector(column).tolist() == [1, 2]
    columns = {"a": [1.0, 2.0], "b": [3, 4]}
    for frame in [
        pa.table(columns),
        pl.DataFrame(columns),
        pd.DataFrame(columns),
        pd.DataFrame(columns, dtype="Int64"),
    ]:
        assert PROGRAM.matrix(frame).tolist() == [[1, 3], [2, 4]]


def test_a_float_column_does_not_round_its_neighbours() -> None:
    assert PROGRAM.grid(pd.DataFrame({"a": [2**60 + 1], "b": [2.0]})).tolist() == [[2**60 + 1, 2]]


def test_a_missing_value_is_nan_or_an_error() -> None:
    for column in [pa.array([1, None]), pl.Series([1, None]), pd.Series([1, None], dtype="Int64")]:
        with pytest.warns(raddle.RaddleWarning, match="1 "):
            assert np.isnan(PROGRAM.vector(column)).tolist() == [False, True]
        with pytest.raises(raddle.DataError):
            PROGRAM.counts(column)


def test_arrow_memory_is_let_go() -> None:
    before = pa.total_allocated_bytes()
    result = PROGRAM.vector(pa.array([0.5] * 1000))
    assert (pa.total_allocated_bytes(), result[-1]) == (before, 0.5)
