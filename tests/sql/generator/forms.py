"""The operators and functions that queries are made of, by the kind of their result.

A form is SQL with holes, which `expressions.fill` fills:

| Hole                  | Filled with                                                        |
|-----------------------|--------------------------------------------------------------------|
| `{date}`, `{text}`... | An expression of that `Kind`                                       |
| `{whole}`, `{time}`...| An expression of one of the kinds in that entry of `FAMILIES`      |
| `{like}`, `{unit}`... | A constant from that entry of `words.WORDS`                        |
| `{count}`             | An integer from -4 to 6                                            |
| `{undivided}`         | An exact number that is not a quotient                             |
| `{printable}`         | Any expression whose spelling as text is settled                   |
| `{same}`              | An expression of the result's kind; in a condition, of any one kind|
| `{narrower}`          | One that converts to `{same}`: in a CASE, they give `{same}`'s kind|
| `{peer}`              | One that can be compared with `{same}`                             |
| `{0}`, `{1}`...       | The same as an earlier hole                                        |
"""

from dataclasses import dataclass

from generator.tree import Precision
from generator.values import Kind


@dataclass(frozen=True)
class Form:
    template: str
    weight: float = 1
    precision: Precision = Precision.FIXED
    rescales: bool = False


WHOLE = (Kind.INTEGER, Kind.LONG)
EXACT = (*WHOLE, Kind.DECIMAL)
FLOATING = (Kind.FLOAT, Kind.DOUBLE)
TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.LOCAL)
FAMILIES = {
    "whole": WHOLE,
    "exact": EXACT,
    "floating": FLOATING,
    "number": EXACT + FLOATING,
    "time": TIMES,
    "clock": (Kind.TIMESTAMP, Kind.TIMESTAMP, Kind.LOCAL),
}

# These give a result of any kind.
CHOICES = [
    Form("case when {boolean} then {same} else {narrower} end", 3, Precision.VARYING),
    Form("case when {boolean} then {same} end"),
    Form(
        "case when {boolean} then {narrower} when {boolean} then {same} end", 1, Precision.VARYING
    ),
    Form("case {whole} when {count} then {same} else {narrower} end", 1, Precision.VARYING),
    Form("coalesce({same}, {narrower})", 3, Precision.VARYING),
    Form("nullif({same}, {narrower})"),
    Form("{outermost}({same}, {narrower})", 2, Precision.VARYING),
]

CONDITIONS = [
    Form("({same} {compare} {peer})", 14),
    Form("({boolean} and {boolean})", 3),
    Form("({boolean} or {boolean})", 3),
    Form("(not {boolean})", 2),
    Form("({same} is {not}null)", 2),
    Form("({boolean} is {not}{truth})"),
    Form("({same} is {not}distinct from {peer})", 2),
    Form("({same} {not}in ({peer}, {peer}))", 2),
    Form("({same} {not}in ({peer}, {peer}, {peer}, {peer}))"),
    Form("({same} {not}in ({peer}, null))", 0.5),
    Form("({same} {not}between {peer} and {peer})", 2),
    Form("({text} {not}{like_operator} {like})", 2),
    Form("({text} {like_operator} {text})", 0.5),
    Form("({text} {not}similar to {similar})"),
    Form("({text} {regex_operator} {regex})"),
    Form("regexp_like({text}, {regex})", 0.5),
    Form("starts_with({text}, {characters})", 0.5),
    Form("cast(cast({integer} as integer) as boolean)", 0.2),
    Form("cast({truth_text} as boolean)", 0.2),
]

INTEGERS = [
    Form("({integer} {arithmetic} {integer})", 6),
    Form("({integer} / {divisor})"),
    Form("({integer} / nullif({integer}, 0))"),
    Form("({integer} % {divisor})"),
    Form("mod({integer}, {integer})", 0.5),
    Form("(- {integer})"),
    Form("abs({integer})"),
    Form("cast({number} as integer)", 2),
    Form("cast({number} as smallint)", 0.5),
    Form("cast({boolean} as integer)", 0.5),
    Form("cast({numeral} as integer)", 0.5),
    Form("length({text})"),
    Form("position({characters} in {text})", 0.5),
    Form("strpos({text}, {text})", 0.5),
    Form("ascii({text})", 0.5),
    Form("({date} - {date})"),
]

LONGS = [
    Form("({long} {arithmetic} {whole})", 4),
    Form("({whole} {arithmetic} {long})", 2),
    Form("({long} / nullif({whole}, 0))"),
    Form("({long} / {whole})", 0.3),
    Form("({long} % {divisor})"),
    Form("mod({long}, nullif({whole}, 0))"),
    Form("(- {long})", 0.5),
    Form("abs({long})"),
    Form("cast({number} as bigint)", 2),
    Form("{numeral}::bigint", 0.3),
]

DECIMALS = [
    Form("({decimal} {arithmetic} {exact})", 6),
    Form("({whole} {arithmetic} {decimal})", 2),
    Form("({undivided} * 1.0 / nullif({undivided}, 0))", 1, Precision.QUOTIENT),
    Form("({undivided} / nullif(cast({exact} as decimal(18,2)), 0))", 1, Precision.QUOTIENT),
    Form("(cast({exact} as decimal(24,4)) / {divisor})", 1, Precision.QUOTIENT),
    Form("({decimal} % {divisor})", 0.5),
    Form("mod({decimal}, nullif({undivided}, 0))", 0.5),
    Form("div({exact}, nullif({exact}, 0))", 0.5, rescales=True),
    Form("power(cast({exact} as decimal(9,2)), {exponent})", 0.3, Precision.QUOTIENT),
    Form("(- {decimal})", 0.5),
    Form("abs({decimal})"),
    Form("{to_whole}({decimal})", 2, rescales=True),
    Form("{to_places}({exact}, {places})", 3, rescales=True),
    Form("cast({exact} as {decimal_type})", 2, rescales=True),
    Form("cast({exact} as numeric)", 0.5),
    Form("cast({numeral} as {decimal_type})", 0.5, rescales=True),
    # Rare, since NaN and the infinities are not decimals everywhere.
    Form("cast({floating} as {decimal_type})", 0.4, rescales=True),
    Form("round(cast({floating} as numeric), {places})", 0.2, rescales=True),
    Form("extract({date_field} from {date})"),
    Form("extract({time_field} from {clock})", 2),
    Form("extract({interval_field} from {interval})"),
]

FLOATS = [
    Form("({float} {arithmetic} {float})", 3),
    Form("({float} / nullif({float}, 0))"),
    Form("(- {float})"),
    Form("abs({float})"),
    Form("cast({number} as real)", 2),
]

DOUBLES = [
    Form("({double} {arithmetic} {number})", 4),
    Form("({exact} {arithmetic} {floating})", 2),
    Form("({double} / nullif({number}, 0))", 2),
    Form("(- {double})", 0.5),
    Form("abs({double})"),
    Form("{to_whole}({floating})", 2),
    Form("{to_whole}({whole})", 0.5),
    Form("cast({number} as double precision)", 2),
    Form("cast({numeral} as double precision)", 0.3),
    Form("date_part({part}, {time})"),
]

TEXTS = [
    Form("({text} || {text})", 2),
    Form("({text} || {printable})"),
    Form("concat({printable}, {printable})"),
    Form("concat_ws({characters}, {printable}, {printable})"),
    Form("cast({printable} as {text_type})", 3),
    Form("cast({decimal} as text)", 0.05),
    Form("{letter_case}({text})", 2),
    Form("{trim}({text})"),
    Form("{trim}({text}, {characters})", 0.5),
    Form("trim({side} {characters} from {text})", 0.5),
    Form("substr({text}, {count})"),
    Form("substr({text}, {count}, abs({count}))"),
    Form("substring({text} from {count} for {nth})", 0.5),
    Form("{end}({text}, {count})"),
    Form("{pad}({text}, {count})", 0.5),
    Form("{pad}({text}, {count}, {characters})"),
    Form("replace({text}, {characters}, {text})"),
    Form("translate({text}, {characters}, {characters})", 0.5),
    Form("reverse({text})", 0.5),
    Form("repeat({text}, {count})", 0.5),
    Form("split_part({text}, {characters}, {field_number})"),
    Form("md5({text})", 0.3),
    Form("chr(230 + {count})", 0.3),
    Form("regexp_replace({text}, {regex}, {replacement})", 0.5),
    Form("regexp_replace({text}, {regex}, {replacement}, {regex_flags})", 0.5),
    Form("to_char({time}, {time_pattern})", 2),
    Form("to_char({exact}, {number_pattern})"),
    Form("({json}::json ->> {json_key})"),
    Form("({json}::json -> {json_key} ->> {json_key})", 0.5),
    Form("cast({json}::json -> {json_key} as text)", 0.3),
]

DATES = [
    Form("({date} {plus} {count})", 3),
    Form("({count} + {date})", 0.5),
    Form("cast({clock} as date)", 4),
    Form("cast(cast({date} as text) as date)", 0.5),
    Form("make_date({year}, {month}, {day})", 0.5),
    Form("make_date({year}, 6 + {count}, 10 + {count})", 0.5),
    Form("to_date(to_char({date}, {full_date_pattern}), {1})"),
]

TIMESTAMPS = [
    Form("({timestamp} {plus} {interval})", 4),
    Form("({interval} + {timestamp})", 0.5),
    Form("date_trunc({unit}, {timestamp})", 3),
    Form("date_trunc({unit}, {date})"),
    Form("({local} at time zone {zone})", 2),
    Form("cast({time} as timestamptz)", 2),
    Form("cast(cast({clock} as text) as timestamptz)", 0.5),
    Form("to_timestamp({integer})", 0.5),
    Form("to_timestamp(1700000000 + cast({exact} as decimal(9,2)))", 0.5),
    Form("to_timestamp(to_char({clock}, {full_time_pattern}), {1})"),
]

LOCAL_TIMES = [
    Form("({timestamp} at time zone {zone})", 4),
    Form("({date} {plus} {interval})", 3),
    Form("({local} {plus} {interval})", 2),
    Form("date_trunc({unit}, {local})"),
    Form("cast({time} as timestamp)", 3),
    Form("make_timestamp({year}, {month}, {day}, {hour}, 30 + {count}, {second})"),
]

INTERVALS = [
    Form("({clock} - {time})", 5),
    Form("age({time}, {time})", 2),
    Form("({count} * {interval})", 2),
    Form("({interval} * {factor})"),
    Form("({interval} / {divisor})", 0.5),
    Form("({interval} {plus} {interval})"),
    Form("(- {interval})", 0.5),
]

FORMS = {
    Kind.BOOLEAN: CONDITIONS,
    Kind.INTEGER: INTEGERS,
    Kind.LONG: LONGS,
    Kind.DECIMAL: DECIMALS,
    Kind.FLOAT: FLOATS,
    Kind.DOUBLE: DOUBLES,
    Kind.TEXT: TEXTS,
    Kind.DATE: DATES,
    Kind.TIMESTAMP: TIMESTAMPS,
    Kind.LOCAL: LOCAL_TIMES,
    Kind.INTERVAL: INTERVALS,
}

# Two right answers to these may differ in the last digit, so nothing may be computed from them.
APPROXIMATIONS = [
    Form("sqrt(abs({number}))", 1, Precision.DOUBLE),
    Form("exp({exact} % 20)", 1, Precision.DOUBLE),
    Form("exp({floating})", 0.5, Precision.DOUBLE),
    Form("ln(abs({number}) + 2)", 1, Precision.DOUBLE),
    Form("ln({floating})", 0.3, Precision.DOUBLE),
    Form("log(abs({number}) + 2)", 1, Precision.DOUBLE),
    Form("power(abs({number}), 0.5)", 1, Precision.DOUBLE),
    Form("power({whole}, {count})", 1, Precision.DOUBLE),
    Form("({floating} ^ {exponent})", 1, Precision.DOUBLE),
    Form("({whole} ^ {exponent})", 1, Precision.DOUBLE),
    Form("({undivided} / 7.0 / nullif({undivided}, 0))", 1, Precision.NESTED_QUOTIENT),
    Form("({undivided} / nullif({undivided} / 3.0, 0))", 1, Precision.NESTED_QUOTIENT),
]
