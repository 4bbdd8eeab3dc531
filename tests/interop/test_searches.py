"""A server's regular expressions and LIKE can be stopped within one text, and give what an unguarded query gives."""

import pyarrow as pa
import pytest
from conftest import FILE_ROWS, assert_is_ended_in_time, cluster, table, write

# `{n}` is a constant, so that the call is worked out in planning, or it comes from a row.
TEXT = "repeat('a', 1000000 + {n})"
EACH_MATCH_READS_ALL = "'.*[^a]|a'"
SLOW_ON_ONE_TEXT = [
    f"regexp_count({TEXT}, {EACH_MATCH_READS_ALL})",
    f"regexp_instr({TEXT}, {EACH_MATCH_READS_ALL}, 1, 900000)",
    f"regexp_replace({TEXT}, {EACH_MATCH_READS_ALL}, '', 'g')",
    f"regexp_match({TEXT}, repeat('(a*)', 1000) || '$')",
    f"regexp_extract({TEXT}, repeat('(a*)', 1000) || '$', 1)",
    f"regexp_like('é' || {TEXT}, '\\Ba{{{{20000}}}}[bc]')",
    f"{TEXT} !~* 'a.{{{{8000}}}}b.'",
    f"{TEXT} LIKE '%' || repeat('a_', 4000) || 'b%'",
    f"{TEXT} ~~* (repeat('%a', 4000) || 'b_')",
]


@pytest.mark.parametrize("call", SLOW_ON_ONE_TEXT)
def test_a_deadline_ends_the_search_of_one_text(start, t, call):
    server = start("serve", t, "--query-timeout", "2s")
    assert_is_ended_in_time(server, f"SELECT {call.format(n='id')} FROM t WHERE id < 1")
    assert_is_ended_in_time(server, f"SELECT {call.format(n='n')} FROM (SELECT 0 AS n)")


def test_a_deadline_ends_it_on_workers(start, t):
    workers, spread = cluster(start, t)
    server = start("serve", t, *spread, "--query-timeout", "2s")
    for call in SLOW_ON_ONE_TEXT[0], SLOW_ON_ONE_TEXT[-1]:
        assert_is_ended_in_time(server, f"SELECT {call.format(n='id')} FROM t WHERE id % {FILE_ROWS} = 0", workers)


def test_a_pattern_that_is_slow_to_compile_is_not_compiled_for_each_row(start, t):
    server = start("serve", t, "--query-timeout", "100s")
    for test in r"s ~ '\w{40}|7$'", r"g > -1 AND regexp_count(s, '\w{40}|7$') = 1":
        counts = f"count(*) FILTER (WHERE {test}) - count(*) FILTER (WHERE s LIKE '%7')"
        assert server.values(f"SELECT {counts} FROM t WHERE id < 50000") == [0]


def test_a_pattern_that_would_take_minutes_to_compile_is_refused(start, t):
    server = start("serve", t, "--query-timeout", "60s")
    for pattern, cause in [
        ("repeat('a?', 5000000)", "has 10000000 bytes"),
        (r"repeat('\w', 30000)", "has 30000 classes"),
        (r"repeat('(?i:[\s\S])', 5000)", "ignores case and has 10000 classes"),
        (r"'\w{5000}'", "would take more than"),
        (r"'a|[^\s\S](?:x{60000}){60000}'", "would take more than"),
        ("'(a+'", "unclosed group"),
    ]:
        assert cause in server.refusal(f"SELECT s ~ ({pattern}) FROM t LIMIT 1"), pattern
    assert "with no }" in server.refusal("SELECT regexp_replace('a', 'a', repeat('${', 1000000))")


def test_a_pattern_with_very_many_groups_needs_little_memory(start, t):
    server = start("serve", t, "--query-memory", "256MiB")
    assert server.values(r"SELECT ('é' || repeat('a', 300)) ~ ('\b' || repeat('(a?)', 20000))") == [True]


def test_plain_patterns_stay_operators_which_a_scan_can_use(start, t):
    server = start("serve", t)

    def plan(test):
        return "".join(server.ask(f"EXPLAIN SELECT id FROM t WHERE {test}")["plan"].to_pylist())

    for test in "s LIKE 'a_b%'", "s NOT ILIKE '%' || 'a%'", "s ~ '^(a|b)$'", r"regexp_like(s, 'a' || '\.')":
        assert "stoppable" not in plan(test) and "regexp_like" not in plan(test), test
    assert "LIKE 12%" in plan("s LIKE '12%__:__:__.___'")
    assert "stoppable_regex" in plan("regexp_like(s, 'a+b')")


KEYWORDS = "(?i)" + "|".join(f"word{number}x" for number in range(300))
CALLS = [
    f"s ~ '{KEYWORDS}'",
    f"regexp_count(s, '{KEYWORDS}')",
    rf"md5(regexp_replace(s, '\b({KEYWORDS})\b', '<\1>', 'g'))",
    f"regexp_instr(s, '{KEYWORDS}', 3, 2)",
    f"regexp_match(s, '({KEYWORDS}) (.)')",
    f"regexp_extract(s, '({KEYWORDS}) (.)', 2)",
    r"md5(regexp_replace(s, '\s+', '', 'g'))",
    "s !~* 'É.+x'",
    "s ~ pattern",
    "'word7x' ~* pattern",
    "regexp_like(s, pattern, 'i')",
    "regexp_like(s, 'W.', NULL)",
    "regexp_match(s, 'W.', NULL)",
    "regexp_count(s, pattern)",
    "s LIKE pattern",
    "s NOT ILIKE '%W_______%'",
    "s !~~ '%w_______'",
    "s NOT LIKE 'some%_______'",
    "(SELECT max(s) FROM plain) ~ (SELECT max(pattern) FROM plain)",
    r"md5(regexp_replace(s, '^(\w+) .*$', '\1'))",
    "NULL ~ pattern",
    "NULL LIKE pattern",
    "regexp_replace(NULL, pattern, 'x')",
]


@pytest.mark.parametrize("count", [0, 1])
def test_searches_of_long_and_short_texts_give_the_rows_of_an_unguarded_query(start, tmp_path, count):
    padding = "some other words " * 1300
    texts = ["", None, "word7x é", f"{padding}Word12X {padding}word299x!", f"é word1xy {padding} WORD3X é", padding]
    patterns = ["%word_______%", "%é", None, r"w\w+7", ""]
    rows = {"id": range(30), "s": texts * 5, "pattern": patterns * 6}
    kinds = {"plain": pa.string(), "large": pa.large_string(), "coded": pa.dictionary(pa.int32(), pa.string())}
    tables = []
    for name, kind in kinds.items():
        write(tmp_path / name / "a.arrow", rows | {"s": pa.array(rows["s"]).cast(kind)})
        tables.append(f"--table={name}={tmp_path / name}")
    workers = ["--workers", start("worker", "--root", tmp_path).url] if count else []
    server = start("serve", *tables, *workers)
    for name in kinds:
        sql = f"SELECT id, {', '.join(f'{call} AS c{at}' for at, call in enumerate(CALLS))} FROM {name} ORDER BY id"
        ours, expected = server.ask(sql), table("sql", sql, *tables)
        assert ours.schema == expected.schema and ours.to_pylist() == expected.to_pylist(), name
        grouped = f"SELECT s ~ 'w.r', sum((s LIKE pattern)::INT) FROM {name} GROUP BY s ~ 'w.r' ORDER BY 1"
        assert server.ask(grouped).to_pylist() == table("sql", grouped, *tables).to_pylist()
