"""Funnels, sequences and retention, against ClickHouse's. `RINGSCAN_SEEDS=a..b` runs other seeds."""

import itertools
import os
import random

import chdb
import datafusion
import numpy as np
import pyarrow as pa
import pytest
import ringscan
from conftest import SAMPLE, failure, table, write

SEEDS = range(*map(int, os.environ.get("RINGSCAN_SEEDS", "0..2").split("..")))
MODES = ["strict_increase", "strict_deduplication", "strict_order", "allow_reentry", "strict_once"]


def events(seed, has_ties, groups=300):
    """Shuffled rows that meet any number of the conditions a to d. Only `d` has nulls."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 16, groups)
    times = np.concatenate([rng.choice(12 if has_ties else 30, size, replace=has_ties) for size in sizes])
    columns = {"g": np.repeat(np.arange(groups), sizes), "n": times.astype("uint32")}
    columns |= {name: rng.random(len(times)) < 0.3 for name in "abc"}
    columns["d"] = pa.array(rng.random(len(times)) < 0.3, mask=rng.random(len(times)) < 0.05)
    # Some are before 1970.
    columns["at"] = pa.array((times - 5) * 1000, pa.timestamp("ms", "Asia/Tokyo"))
    return pa.table(columns).take(rng.permutation(len(times)))


def compare(tmp_path, start, workers, rows, calls):
    """Each call is ours and ClickHouse's. The rows are dealt out to several files."""
    for at in range(0, rows.num_rows, 400):
        write(tmp_path / "t" / f"{at}.arrow", rows.slice(at, 400))
    flags = ["--table", f"t={tmp_path / 't'}"]
    if workers:
        flags += ["--workers", ",".join(start("worker", "--root", tmp_path).url for _ in range(workers))]
    ours = ", ".join(f"{call} AS c{at}" for at, (call, _) in enumerate(calls))
    theirs = ", ".join(f"{call} AS c{at}" for at, (_, call) in enumerate(calls))
    source = f"file('{write(tmp_path / 'all.arrow', rows)}', Arrow)"
    expected = chdb.query(f"SELECT {theirs} FROM {source} GROUP BY g ORDER BY g", "ArrowTable")
    answers = table("sql", f"SELECT {ours} FROM t GROUP BY g ORDER BY g", *flags)
    for (call, _), answer, right in zip(calls, answers.columns, expected.columns, strict=True):
        # ClickHouse gives null for a group that has only dropped rows.
        assert answer.to_pylist() == [value or 0 for value in right.to_pylist()], call
    return answers


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("workers", "has_ties"), [(0, True), (0, False), (2, True)])
def test_funnels_and_retention_are_clickhouses(tmp_path, start, workers, has_ties, seed):
    rng, calls = random.Random(seed), [("retention(a, b, d, c)", "retention(a, b, d, c)")]
    for modes in itertools.chain(*(itertools.combinations(MODES, count) for count in range(6))):
        if "allow_reentry" in modes and "strict_order" not in modes:
            continue
        # There the answer depends on the order in which ClickHouse has met the rows of one time.
        if has_ties and {"strict_once", "strict_deduplication"} <= set(modes):
            continue
        named, window = "".join(f", '{mode}'" for mode in modes), rng.choice([0, 3, 10])
        steps = ", ".join(rng.choices("abcd", k=rng.randint(1, 5)))
        theirs = f"windowFunnel({window}{named})(n, {steps})"
        calls.append((f"window_funnel({window}{named}, n, {steps})", theirs))
        calls.append((f"window_funnel(INTERVAL '{window}.9 seconds'{named}, at, {steps})", theirs))
    answers = compare(tmp_path, start, workers, events(seed, has_ties), calls)
    assert {0, 1, 2, 3} <= {level for column in answers.columns[1:] for level in column.to_pylist()}


def pattern(rng):
    def event():
        return rng.choice(["(?1)", "(?2)", "(?3)", "(?1)", "(?2)", "."])

    def gap():
        return rng.choice(["", ".*", f"(?t{rng.choice(['<', '<=', '>', '>=', '=='])}{rng.randrange(7)})"])

    return rng.choice(["", ".*"]) + event() + "".join(gap() + event() for _ in range(rng.randrange(4)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("workers", [0, 2])
def test_sequences_are_clickhouses(tmp_path, start, workers, seed):
    rng, calls = random.Random(seed), []
    for text in [".*", "(?1).*", "(?1)(?t>2).*(?2)", *(pattern(rng) for _ in range(40))]:
        rest = rng.choice(["a, b, c", "a, b, c, true", "a, d, c"]) if "?" in text else "a, b"
        for name in "Match", "Count":
            ours = f"sequence_{name.lower()}('{text}', {rng.choice(['n', 'at'])}, {rest})"
            calls.append((ours, f"sequence{name}('{text}')(n, {rest})"))
    answers = compare(tmp_path, start, workers, events(seed, has_ties=False), calls)
    assert {0, 1, 2} <= {count for column in answers.columns for count in column.to_pylist()}


def test_rows_of_one_time_are_in_the_order_of_their_conditions_however_they_arrive():
    engine, calls = ringscan.Engine(memory="16MiB"), ["(?1)(?2)(?3)", "(?2).*(?1)", "(?3)."]
    calls = ", ".join(f"sequence_match('{text}', 7, s = 'a', s = 'b', s = 'c')" for text in calls)
    for order in itertools.permutations("abc"):
        answer = pa.table(engine.sql(f"SELECT {calls} FROM (SELECT unnest({list(order)}) AS s)"))
        assert [column[0].as_py() for column in answer.columns] == [True, False, False]


def test_a_pattern_that_would_make_a_search_backtrack_for_ever_is_answered():
    hopeless = "(?1).*" * 20 + "(?1)(?t>0)(?1)(?t<=50000)(?1)(?t==3)(?2)"
    calls = f"sequence_count('{hopeless}', value, true, false)"
    calls += f", window_funnel(5, 'strict_once', 0, {'true, ' * 31} false)"
    assert list(table("sql", f"SELECT {calls} FROM range(20000)").to_pylist()[0].values()) == [0, 31]


def test_they_spill_and_give_the_same_answers(tmp_path):
    rng, count = np.random.default_rng(0), 1_500_000
    rows = {"g": rng.integers(0, 40_000, count), "n": rng.integers(0, 500, count), "k": rng.integers(0, 3, count)}
    calls = "window_funnel(20, n, k = 0, k = 1, k = 2) AS f, sequence_count('(?1)(?2)', n, k = 0, k = 1, k = 2) AS c"
    sql = f"SELECT f, c, count(*) FROM (SELECT {calls} FROM t GROUP BY g) GROUP BY 1, 2 ORDER BY 1, 2"
    flags = ["--table", f"t={write(tmp_path / 't.arrow', rows)}"]
    assert table("sql", sql, *flags, "--query-memory", "32MiB") == table("sql", sql, *flags)
    plan = str(table("sql", f"EXPLAIN ANALYZE {sql}", *flags, "--query-memory", "32MiB").to_pylist())
    assert any(f"spill_count={digit}" in plan for digit in "123456789")
    one_group = f"SELECT {calls} FROM t"
    assert "--query-memory" in failure("sql", one_group, *flags, "--query-memory", "16MiB")


FUNNEL = "SELECT window_funnel(10, column1, column2 = 'a', column2 = 'b') AS level FROM (VALUES (5, 'b'), (1, 'a'))"


def test_every_front_door_has_them(start):
    context = datafusion.SessionContext()
    ringscan.register_functions(context)
    server = start("serve", "--table", f"t={SAMPLE}")
    for ask in server.ask, ringscan.Engine(memory="16MiB").sql, context.sql:
        for grouping in "", "GROUP BY column1 > 0":
            assert pa.table(ask(f"{FUNNEL} {grouping}"))["level"].to_pylist() == [2]
        others = "SELECT date_diff('day', '2020-01-01', '2020-01-03'), arg_max('x', 1), retention(true), count_if(true)"
        assert list(pa.table(ask(others)).to_pylist()[0].values()) == [2, "x", [True], 1]
    assert server.ask(FUNNEL.replace("10", "$1::bigint"), [3])["level"].to_pylist() == [1]


def test_filters_windows_and_no_rows():
    rows = "(VALUES (1, 'a'), (2, 'b'), (3, 'c')) v(n, s)"
    funnel = "window_funnel(10, n, s = 'a', s = 'b', s = 'c')"

    def column(sql):
        return table("sql", sql)[0].to_pylist()

    assert column(f"SELECT {funnel} FILTER (WHERE n <> 2) FROM {rows} GROUP BY n > 0") == [1]
    assert column(f"SELECT {funnel} OVER (ORDER BY n) FROM {rows} ORDER BY n") == [1, 2, 3]
    assert column(f"SELECT {funnel} FROM {rows} WHERE n > 9") == [0]
    assert column(f"SELECT retention(n = 9, true) FROM {rows}") == [[False, False]]
    days = "(VALUES (DATE '9999-12-29', 1), (DATE '9999-12-31', 2)) v(day, k)"
    for window, level in ("2 days", 2), ("47 hours", 1):
        assert column(f"SELECT window_funnel(INTERVAL '{window}', day, k = 1, k = 2) FROM {days}") == [level]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("window_funnel(30, now(), true)", "the window is an interval"),
        ("window_funnel(INTERVAL '1 second', n, true)", "the window is a whole number"),
        ("window_funnel(INTERVAL '1 month', now(), true)", "in days"),
        ("window_funnel(-1, n, true)", "must not be negative"),
        ("window_funnel(n, n, true)", "must be a constant"),
        ("window_funnel(1, 'strict', n, true)", "no mode 'strict'"),
        ("window_funnel(1, 'allow_reentry', n, true)", "needs strict_order"),
        ("window_funnel(1, n)", "1 to 32 conditions"),
        (f"window_funnel(1, n{', true' * 33})", "1 to 32 conditions"),
        ("window_funnel(1, n, true, 'play')", "condition 2 is Utf8"),
        ("window_funnel(DISTINCT 1, n, true)", "no DISTINCT"),
        ("window_funnel()", "window_funnel"),
        ("sequence_match('(?1).*(?t<=5)(?1)', n, true)", "position 7"),
        ("sequence_count('(?2)', n, true)", "conditions 1 to 1"),
        ("sequence_match(NULL, n, true)", "not null"),
        ("sequence_match('(?1)', 1.5, true)", "a timestamp or an integer"),
    ],
)
def test_a_bad_call_gets_one_line_that_says_why(call, message):
    error = failure("sql", f"SELECT {call} FROM (VALUES (1)) v(n)")
    assert (message in error, error.count("\n")) == (True, 1), error
