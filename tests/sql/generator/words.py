"""Constants that forms take. A hole such as `{like}` is filled with one entry of that list."""


def _texts(*texts: str) -> list[str]:
    return [f"'{text}'" for text in texts]


_DATE_FIELDS = ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "isoyear"]
_CLOCK_FIELDS = ["hour", "minute", "second", "milliseconds", "microseconds", "epoch"]

WORDS: dict[str, list[str]] = {
    "compare": ["=", "=", "<>", "<", "<=", ">", ">="],
    "not": ["", "not "],
    "plus": ["+", "-"],
    "arithmetic": ["+", "-", "*"],
    "truth": ["true", "false", "unknown"],
    "extreme": ["min", "max"],
    "outermost": ["greatest", "least"],
    "to_whole": ["ceil", "floor", "round", "trunc", "sign"],
    "to_places": ["round", "round", "trunc"],
    "places": ["0", "1", "1", "2", "2", "4", "-1"],
    "exponent": ["0", "1", "2", "2", "3"],
    "fraction": ["0.5", "0.25", "0.9", "1.0", "0.0"],
    "nth": ["1", "2", "3"],
    "field_number": ["1", "2", "3", "-1"],
    "divisor": ["2", "3", "7", "10", "(-2)"],
    "factor": ["2", "0.5", "1.5", "(-1)", "0.25"],
    "decimal_type": ["decimal(18,2)", "numeric(38,10)", "decimal(12,1)", "numeric(20)"],
    "text_type": ["text", "text", "varchar", "varchar(3)"],
    "distinct": ["", "", "", "distinct "],
    "direction": ["", "", " desc", " nulls first", " desc nulls last"],
    "spread": ["stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"],
    "trim": ["trim", "ltrim", "rtrim", "btrim"],
    "side": ["both", "leading", "trailing"],
    "end": ["left", "right"],
    "pad": ["lpad", "rpad"],
    "letter_case": ["upper", "lower", "initcap"],
    "like_operator": ["like", "like", "ilike"],
    "regex_operator": ["~", "~*", "!~", "!~*"],
    "characters": _texts("a", "b", "ab", " ", ",", "", "é", "%", "-", "aA"),
    "like": _texts("a%", "%b%", "_", "%", "", "a_b", "%\\%", "a\\_b", "S%o", "__%", "%É%", "abc"),
    "similar": _texts(
        "a%", "(a|b)%", "%(b|c)", "[a-c]+", "a.c", "_*", "SP-[0-9]{2}", "a?b", "a|ab"
    ),
    "regex": _texts(
        "^a", "b$", "a.c", "[0-9]+", "^$", "a|b", "\\d", "\\s", "(a)(b)", "^[A-Z]", "a*"
    ),
    "replacement": _texts("", "X", "[\\&]", "$1", "-"),
    "regex_flags": _texts("g", "i", "gi"),
    "truth_text": _texts("t", "true", "yes", "on", "1", "f", "FALSE", "no", " off ", "0"),
    "json_key": [*_texts("a", "a", "b", "c"), "0", "1", "-1"],
    "date_field": [*_DATE_FIELDS, "epoch", "decade", "century"],
    "time_field": [*_DATE_FIELDS, *_CLOCK_FIELDS],
    "interval_field": ["year", "month", "day", "day", "hour", "minute", "second", "epoch"],
    "part": _texts(*_DATE_FIELDS, *_CLOCK_FIELDS),
    "unit": _texts("year", "quarter", "month", "week", "day", "day", "hour", "minute", "second"),
    "year": ["2024", "2024", "2023", "1900", "1", "9999"],
    "month": ["1", "2", "3", "10", "12"],
    "day": ["1", "15", "27", "28", "28", "29", "31"],
    "hour": ["0", "2", "12", "23"],
    "second": ["0", "30", "59.5"],
    "step": [f"interval '{step}'" for step in ("1 day", "2 days", "12 hours", "1 month")],
    "time_pattern": _texts(
        *("YYYY-MM", "YYYY-MM-DD", "DD/MM/YYYY", "YYYYMMDD", "HH24:MI:SS", "HH12:MI AM", "DDD D"),
        *("Mon DD, YY", "FMMonth FMDD", "Month", "Day", "Dy DY dy", "IYYY-IW-ID", 'YYYY"Q"Q'),
        *("SS.MS", "SS.US", "yyyy-mm-dd hh24:mi", "WW W", "MON mon"),
    ),
    "full_date_pattern": _texts("YYYY-MM-DD", "DD/MM/YYYY", "YYYYMMDD", "DD Mon YYYY", "YYYY-MM"),
    "full_time_pattern": _texts(
        "YYYY-MM-DD HH24:MI:SS", "DD/MM/YYYY HH24:MI", "YYYY-MM-DD HH12:MI:SS.US AM", "YYYYMMDD"
    ),
    "number_pattern": _texts(
        "999", "000", "990.99", "FM990.00", "9,999.99", "FM9,999,990.00", "FM999.99", "0.0", "99.9"
    ),
}
