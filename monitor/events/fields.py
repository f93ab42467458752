"""SQL that finds the fields of events as a mapping says, in the columns that decode.sql takes.

It holds only what the mapping uses, so native events pay for none of the rest.
"""

from collections.abc import Callable, Sequence
from functools import partial

from monitor import duck
from monitor.events import instants, spellings
from monitor.events.paths import Paths, first
from monitor.events.tables import Table
from monitor.mapping import FIELDS, KINDS, Layout, Mapping

_IDS = ("experiment", "user_id", "arm", "event_id", "refund_of")
# What a list and an object begin with.
_OPENERS = ord("["), ord("{")
# ISO 4217's currencies whose minor unit is not a hundredth.
_MINOR_UNITS = {
    1: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF",
    1000: "BHD IQD JOD KWD LYD OMR TND",
}
_NOT_AN_OBJECT = """CASE
    WHEN found IS NULL THEN 'the record is not JSON'
    WHEN starts_with(raw, '{') THEN NULL
    WHEN NOT starts_with(ltrim(raw, ' \t\r\n'), '{') THEN 'the record is not a JSON object'
END"""


class Fields:
    """For JSON records, or for a table. `claimed` are the kinds that a whole file is said to be."""

    def __init__(
        self,
        mapping: Mapping,
        claimed: Sequence[str] = (),
        table: Table | None = None,
        covariates: Sequence[str] = (),
    ) -> None:
        self.mapping, self.claimed = mapping, claimed
        self.table, self.covariates = table, covariates
        self.paths = Paths(table)
        self.layouts = {kind: mapping.layout(kind) for kind in claimed or KINDS}

    def kinds_in_table(self) -> list[str]:
        """The kinds that the table has rows of, before `where` leaves any out."""
        if self.claimed or not self.table:
            return list(self.layouts)
        found = ", ".join(f"bool_or({self._is(layout)})" for layout in self.layouts.values())
        types = f"SELECT DISTINCT {self._type()} AS type FROM {self.paths.select('cells')}"
        present = duck.one_row(self.table.connection, f"SELECT {found} FROM ({types})")
        return [kind for kind, there in zip(self.layouts, present, strict=True) if there]

    def query(self, kinds: Sequence[str] = KINDS) -> Callable[..., str]:
        """Makes the query for a source, which has `received` and `fault` and the records.

        Its arguments are those of `Paths.select`.
        """
        layouts = {kind: self.layouts[kind] for kind in kinds if kind in self.layouts}

        def each_kind(sql: Callable[[Layout], str], only: Sequence[str] = KINDS) -> str:
            found = {kind: sql(layout) for kind, layout in layouts.items() if kind in only}
            if len(set(found.values())) <= 1:
                return next(iter(found.values()), "NULL::VARCHAR")
            cases = " ".join(f"WHEN '{kind}' THEN {each}" for kind, each in found.items())
            return f"CASE kind {cases} END"

        texts = {
            field: each_kind(partial(self._text, field=field)) for field in (*_IDS, "timestamp")
        }
        texts["amount"] = each_kind(self._amount, KINDS[1:])
        texts["currency"] = each_kind(self._currency, ["donation"])
        covariates, odd_covariates = self._covariates(layouts.get("impression"))
        flaw = first([each_kind(self._flaw), *odd_covariates])
        stamped, units = each_kind(self._stamped), each_kind(_units, KINDS[1:])
        kind, left_out, type_ = self._kind(), self._left_out(), self._type()
        fault = "fault" if self.table else f"coalesce(fault, {_NOT_AN_OBJECT})"
        columns = ", ".join(f'{texts[field]} AS "{field}"' for field in FIELDS)
        return lambda source, undamaged=False: (
            f"""
            SELECT *, ({stamped})::BIGINT AS stamped, ({units})::INTEGER AS units FROM (
                SELECT
                    kind, type, received, unread AS fault, {columns}, {covariates} AS covariates,
                    {flaw} AS flaw, {left_out} AS left_out
                FROM (
                    SELECT *, {kind} AS kind FROM (
                        SELECT *, {type_} AS type, {fault} AS unread
                        FROM {self.paths.select(source, undamaged)}
                    )
                )
            )"""
        )

    def _type(self) -> str:
        return f"'{self.claimed[0]}'" if self.claimed else self.paths.text(self.mapping.type_paths)

    def _is(self, layout: Layout) -> str:
        if self.claimed:
            return "true"
        words = [word.strip().lower() for word in layout.types]
        tests = [f"lower(trim(type)) IN ({', '.join(map(duck.literal, words))})"]
        tests += [
            f"ends_with(lower(trim(type)), {duck.literal(word[1:])})"
            for word in words
            if word.startswith("*")
        ]
        return f"({' OR '.join(tests)})"

    def _kind(self) -> str:
        cases = []
        for kind, layout in self.layouts.items():
            tests = [self._is(layout), *self._filters(layout).values()]
            cases.append(f"WHEN {' AND '.join(tests)} THEN '{kind}'")
        if not self.claimed and not (shown := self.layouts["impression"]).where:
            # The exact spelling is tried first because it is nearly always there, and cheap.
            cases.insert(0, f"WHEN type = {duck.literal(shown.types[0])} THEN 'impression'")
        return f"""CASE WHEN unread IS NOT NULL THEN NULL {" ".join(cases)}
            WHEN unicode(type) NOT IN {_OPENERS} THEN 'other' END"""

    def _filters(self, layout: Layout) -> dict[str, str]:
        """A condition for each key of `where`. A damaged record passes, to be rejected."""
        filters = {}
        for path, choices in layout.where.items():
            allowed = ", ".join(duck.literal(choice.strip().lower()) for choice in choices)
            value = self.paths.text([path])
            test = f"lower(trim(coalesce({value}, ''))) IN ({allowed})"
            if "*" in choices:
                test += f" OR {value} IS NOT NULL"
            filters[path] = f"({' OR '.join([test, *self.paths.blocked([path]).values()])})"
        return filters

    def _left_out(self) -> str:
        return _reasons(
            {
                f"{self._is(layout)} AND NOT {test}": f"{duck.literal(f'where leaves out {path} ')}"
                f" || to_json(left(coalesce({self.paths.text([path])}, ''), 40))"
                for layout in self.layouts.values()
                for path, test in self._filters(layout).items()
            }
        )

    def _text(self, layout: Layout, field: str) -> str:
        # An arm may really be called "None".
        return self.paths.text(layout.fields[field], str if field == "arm" else spellings.filled)

    def _amount(self, layout: Layout) -> str:
        if table := self.table:
            return self.paths.text(
                layout.fields["amount"],
                lambda column: spellings.number(table, spellings.filled(column), layout.decimal),
            )
        amount = self._text(layout, "amount")
        if not layout.decimal:
            return amount
        # A JSON number has a point, whatever the text beside it has.
        spelt = [
            f"if(try({kind}) = 'VARCHAR', {spellings.spelt(text, layout.decimal)}, {text})"
            for text, kind in self.paths.types(layout.paths("amount"))
        ]
        return first(spelt)

    def _currency(self, layout: Layout) -> str:
        currency = self._text(layout, "currency")
        if self.table or layout.decimal:
            return first([currency, spellings.currency_symbol(self._text(layout, "amount"))])
        return currency

    def _stamped(self, layout: Layout) -> str:
        formats = [layout.date_format] if layout.date_format else []
        if self.table and not formats:
            columns = [*filter(None, map(self.table.find, layout.paths("timestamp")))]
            formats = spellings.date_formats(self.table, first(columns))
        return instants.stamped(formats, layout.timezone)

    def _covariates(self, layout: Layout | None) -> tuple[str, list[str]]:
        """The covariates as one object, and reasons to reject an impression over them."""
        if layout is None:
            return "NULL::VARCHAR", []
        table, given = self.table, layout.covariates
        if given == ("covariates",) and not table:
            return self.paths.text(["covariates"]), []

        def number(column: str) -> str:
            return spellings.number(table, column, layout.decimal) if table else column

        objects, faults = [], {}
        if isinstance(given, dict):
            pairs = [
                f"{duck.literal(name)}, {self.paths.text(paths, number)}"
                for name, paths in given.items()
            ]
            objects.append(f"json_object({', '.join(pairs)})::VARCHAR")
        else:
            for path in given:
                for found, broken in self.paths.objects(path):
                    objects.append(found)
                    faults[f"kind = 'impression' AND {broken}"] = _not_an_object(path)
        if table and not isinstance(given, dict):
            packed = pack_covariates(table, self.covariates, layout.decimal, given)
            objects += [packed] * (packed != "NULL")
        if len(objects) > 1:  # of two that have a covariate, the first wins
            patches = ", ".join(f"coalesce({each}, '{{}}')" for each in reversed(objects))
            objects = [f"if(kind = 'impression', json_merge_patch({patches})::VARCHAR, NULL)"]
        return first(objects), [_reasons(faults)]

    def _flaw(self, layout: Layout) -> str:
        """Why a record is rejected although the fields that it needs may be there."""
        paths = self.paths
        every = [path for field in FIELDS for path in layout.paths(field)] + list(layout.where)
        reasons = {test: _not_an_object(name) for name, test in paths.blocked(every).items()}
        # An id in braces is text, so only such a value is worth a second parse.
        ids = paths.types([path for field in _IDS for path in layout.paths(field)])
        nested = [
            f"if(unicode({text}) IN {_OPENERS}, {kind} != 'VARCHAR', false)" for text, kind in ids
        ]
        if nested:
            reasons[" OR ".join(nested)] = "'an id, arm or experiment is a list or an object'"
        user = self._text(layout, "user_id")
        reasons[f"{user} IN ('true', 'false')"] = "'user_id is true or false'"
        if self.table:
            reasons[rf"regexp_full_match({user}, '\d\.\d+[eE]\+\d+')"] = (
                "'user_id has lost digits, as in a spreadsheet'"
            )
        return _reasons(reasons)


def pack_covariates(
    table: Table, names: Sequence[str], decimal: str | None, objects: Sequence[str] = ()
) -> str:
    """SQL for a JSON object of the named columns, and of those titled covariates.NAME.

    A named one may also be titled OBJECT.NAME, where one of `objects` has been flattened.
    """
    titles = {name: [*(f"{each}.{name}" for each in objects), name] for name in names} | {
        title.partition(".")[2]: [title]
        for title in table.header
        if title.lower().startswith("covariates.")
    }
    pairs = [
        f"{duck.literal(name)}, {spellings.number(table, column, decimal)}"
        for name, own in titles.items()
        if (column := next(filter(None, map(table.find, own)), None))
    ]
    return f"json_object({', '.join(pairs)})::VARCHAR" if pairs else "NULL"


def _units(layout: Layout) -> str:
    """How many of the amount's units make one of its currency, or NULL if it is in those."""
    if layout.amount_unit != "minor":
        return "100" if layout.amount_unit == "cents" else "NULL"
    cases = " ".join(
        f"WHEN upper(trim(currency)) IN {tuple(codes.split())} THEN {units}"
        for units, codes in _MINOR_UNITS.items()
    )
    return f"CASE {cases} ELSE 100 END"


def _not_an_object(name: str) -> str:
    return duck.literal(f"{name} is not an object")


def _reasons(cases: dict[str, str]) -> str:
    whens = " ".join(f"WHEN {test} THEN {reason}" for test, reason in cases.items())
    return f"CASE {whens} END" if cases else "NULL::VARCHAR"
