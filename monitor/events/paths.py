"""SQL that follows dotted paths into JSON records, or into the columns of a table.

A path is followed a key at a time through text, so an object and JSON held in a string are alike.
Each object is parsed once, however many of its keys are wanted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from monitor import duck
from monitor.events.documents import pointer
from monitor.events.spellings import filled
from monitor.events.tables import Table
from monitor.presets import Part

# A list of {"key", "value"} as an object, or NULL if it is any other list. GA4 wraps each value
# in an object that has a slot for each type.
_KEYED = """try('{' || list_reduce(list_transform(
    from_json(LIST, '[{"key": "VARCHAR", "value": "VARCHAR"}]'),
    lambda pair: to_json(pair.key) || ':' || coalesce(to_json(if(
        starts_with(pair.value, '{'),
        list_any_value(json_extract_string(
            pair.value, ['/string_value', '/int_value', '/double_value', '/float_value'])),
        pair.value))::VARCHAR, 'null')
    ), lambda pairs, pair: pairs || ',' || pair) || '}')"""


@dataclass
class _Holder:
    """A value that keys are read from. `json` and `found` name the columns made for it."""

    text: str
    depth: int
    json: str
    found: str
    keys: list[str] = field(default_factory=list)

    def value(self, key: str) -> str:
        if key not in self.keys:
            self.keys.append(key)
        return f"{self.found}_{self.keys.index(key) + 1}"

    def as_json(self) -> str:
        text = self.text
        indexed = any(key.isdecimal() for key in self.keys)
        return f"""CASE
            WHEN starts_with({text}, '{{') THEN {text}
            WHEN {text} = '[]' THEN '{{}}'
            WHEN starts_with({text}, '[') THEN {text if indexed else _KEYED.replace("LIST", text)}
            WHEN regexp_matches({text}, '^\\s+\\{{') THEN regexp_replace({text}, '^\\s+', '')
        END"""


@dataclass(frozen=True)
class _Place:
    """Somewhere that a path's value may be: a column, or a key of the last holder on the way."""

    text: str
    way: tuple[tuple[str, _Holder], ...] = ()
    key: str = ""


class Paths:
    """Gives SQL for values, which holds over `select`. Without a table, records are in `raw`."""

    def __init__(self, table: Table | None = None) -> None:
        self.table = table
        self._holders = {} if table else {"raw": _Holder("raw", 0, "raw", "found")}

    def text(
        self, paths: Sequence[str | Part], cell: Callable[[str], str] = lambda column: column
    ) -> str:
        """The first value present. `cell` rewrites those that are whole columns of a table."""
        values = []
        for each in paths:
            for place in self._places(each.path if isinstance(each, Part) else each):
                value = place.text if place.way else cell(place.text)
                if isinstance(each, Part):
                    value = f"nullif(regexp_extract({value}, {duck.literal(each.pattern)}, 1), '')"
                values.append(value)
        return first(values)

    def has(self, paths: Sequence[str]) -> bool:
        return any(map(self._places, paths))

    def objects(self, path: str) -> list[tuple[str, str]]:
        """The object at a path, and a condition for its being something else."""
        holders = [
            self._holder(place.text if place.way else filled(place.text), len(place.way))
            for place in self._places(path)
        ]
        return [(f"if({each.found} IS NULL, NULL, {each.json})", _broken(each)) for each in holders]

    def types(self, paths: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each value that comes from JSON, and its type there, which fails on damaged JSON."""
        for place in (place for path in paths for place in self._places(path) if place.way):
            yield place.text, f"json_type({place.way[-1][1].json}, {pointer(place.key)})"

    def blocked(self, paths: Sequence[str]) -> dict[str, str]:
        """For each object on the way to these paths, a condition for its being something else."""
        return {
            name: _broken(holder)
            for path in paths
            for place in self._places(path)
            for name, holder in place.way
            # In ["visitor.id", "visitor"], a visitor may be either.
            if name and name not in paths
        }

    def select(self, source: str, undamaged: bool = False) -> str:
        """The source, with the columns that the SQL given so far needs.

        If its JSON is said to be undamaged, any that is damaged makes the query fail.
        """
        guard = "" if undamaged else "try"
        for depth in sorted({holder.depth for holder in self._holders.values()}):
            level = [holder for holder in self._holders.values() if holder.depth == depth]
            made = [f"{each.as_json()} AS {each.json}" for each in level if each.json != each.text]
            found = [
                f"{guard}(json_extract_string({each.json}, "
                f"[{', '.join(map(pointer, each.keys or ['']))}])) AS {each.found}"
                for each in level
            ]
            # Each has a column, since DuckDB would work it out again in every CASE that uses it.
            values = [
                f"nullif({each.found}[{at}], '') AS {each.value(key)}"
                for each in level
                for at, key in enumerate(each.keys, 1)
            ]
            for columns in filter(None, (made, found, values)):
                source = f"(SELECT *, {', '.join(columns)} FROM {source})"
        return source

    def _places(self, path: str) -> list[_Place]:
        keys = path.split(".")
        if self.table is None:
            return self._inside((("", self._holders["raw"]),), keys, 0)
        places = []
        for size in range(len(keys), 0, -1):
            name = ".".join(keys[:size])
            if (column := self.table.find(name)) and size == len(keys):
                places.append(_Place(column))
            elif column:
                places += self._inside(((name, self._holder(filled(column), 0)),), keys, size)
        return places

    def _inside(
        self, way: tuple[tuple[str, _Holder], ...], keys: list[str], done: int
    ) -> list[_Place]:
        holder, rest = way[-1][1], ".".join(keys[done:])
        whole = [_Place(holder.value(rest), way, rest)]  # a key may have dots of its own
        if done == len(keys) - 1:
            return whole
        step = ".".join(keys[: done + 1]), self._holder(holder.value(keys[done]), len(way))
        return self._inside((*way, step), keys, done + 1) + whole

    def _holder(self, text: str, depth: int) -> _Holder:
        number = len(self._holders)
        return self._holders.setdefault(
            text, _Holder(text, depth, f"json{number}", f"found{number}")
        )


def first(values: Sequence[str]) -> str:
    if len(values) > 1:
        return f"coalesce({', '.join(values)})"
    return values[0] if values else "NULL::VARCHAR"


def _broken(holder: _Holder) -> str:
    return f"({holder.text} IS NOT NULL AND {holder.found} IS NULL)"
