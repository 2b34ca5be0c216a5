"""The trials of all searches, in one SQLite file that any number of processes may share."""

from __future__ import annotations

import hashlib
import json
import math
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xtir.dialects.support.errors import XtirError, warn
from xtir.dialects.support.target import Target, TargetLike
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Trace
from xtir.schedule.dlight.rule import SCOPED_RULES, ScheduleRule
from xtir.schedule.search.geometry import Estimate
from xtir.schedule.search.tasks import ExtractedTask, structure_of, target_key

VERSION = 1
DEFAULT = "default"
"""The space of the one trial that has the default schedule."""
_APPLICATION = int.from_bytes(b"xtir")
_WAIT_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE tasks (
        id INTEGER PRIMARY KEY, structure TEXT NOT NULL, target TEXT NOT NULL, sizes TEXT NOT NULL,
        family TEXT NOT NULL, work REAL NOT NULL, name TEXT NOT NULL, source TEXT NOT NULL,
        UNIQUE (structure, target, sizes))""",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY, task INTEGER NOT NULL REFERENCES tasks, space TEXT NOT NULL,
        program TEXT NOT NULL, steps TEXT NOT NULL, decisions TEXT NOT NULL, knobs TEXT NOT NULL,
        estimate TEXT NOT NULL, seconds REAL, relative REAL, bound REAL, error TEXT,
        created REAL NOT NULL, confirmed REAL)""",
    "CREATE INDEX trials_of_task ON trials (task)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_FIELDS = (
    "space",
    "program",
    "steps",
    "decisions",
    "knobs",
    "estimate",
    "seconds",
    "relative",
    "bound",
    "error",
    "created",
    "confirmed",
    "id",
)
_JOINED = "trials JOIN tasks ON task = tasks.id"
_AS_JSON = ("steps", "decisions", "knobs", "estimate")


@dataclass(eq=False)
class TuningRecord:
    """One candidate, and what came of it."""

    space: str
    program: str = ""
    """Equal for candidates that are the same program."""
    steps: object = None
    """The trace as JSON."""
    decisions: dict[str, int] = field(default_factory=dict)
    knobs: Mapping[str, tuple[int, list[int]]] = field(default_factory=dict)
    """The value and the options of each."""
    estimate: Estimate | None = None
    seconds: float | None = None
    relative: float | None = None
    """Its time over that of the default schedule, with which it took turns."""
    bound: float | None = None
    """What `relative` may be at worst, given the noise."""
    error: str | None = None
    created: float = 0
    confirmed: float | None = None
    """When it was measured again, among the best."""
    id: int = 0

    @property
    def trace(self) -> Trace:
        return Trace.from_json(self.steps)

    @property
    def run_secs(self) -> list[float]:
        return [] if self.seconds is None else [self.seconds]

    @property
    def beats_default(self) -> bool:
        """Surely, whatever the noise."""
        return self.space != DEFAULT and not self.error and self.bound is not None and self.bound < 1

    @property
    def rank(self) -> float:
        return math.inf if self.relative is None or self.error else self.relative


def winner_of(records: Iterable[TuningRecord]) -> TuningRecord | None:
    """The fastest that surely beat the default: in the last final, or else in a trial after it."""
    records = list(records)
    last_final = max((record.confirmed or 0 for record in records), default=0)
    sure = [record for record in records if record.beats_default]
    found = [record for record in sure if record.confirmed == last_final]
    if not found:
        found = [record for record in sure if not record.confirmed and record.created > last_final]
    return min(found, key=lambda record: record.rank, default=None)


def _record_of(row: Iterable[Any]) -> TuningRecord:
    fields = dict(zip(_FIELDS, row))
    for name in _AS_JSON:
        fields[name] = json.loads(fields[name])
    if fields["estimate"]:
        fields["estimate"] = Estimate(*fields["estimate"])
    return TuningRecord(**fields)


class Database:
    """Each trial is committed on its own, so whatever ends a process loses none that was reported.

    With no `path` it is a temporary file. `with database:` has `schedule="default"` use its winners.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, create: bool = True) -> None:
        if path is None:
            self._folder = tempfile.TemporaryDirectory(prefix="xtir-")
            path = Path(self._folder.name, "tuning.db")
        if not isinstance(path, str | os.PathLike):
            raise XtirError(f"a database is a Database or the path of one, not {type(path).__name__}")
        self.path = Path(path).absolute()
        if not create and not self.path.exists():
            raise XtirError(f"there is no database {path}; `xtir tune` makes one")
        if self.path.exists() and not self.path.is_file():
            raise XtirError(f"{path} is not a tuning database of xtir")
        if create and self._is_blank():
            self._create()
        with self._open() as connection:
            (owner,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        if owner != _APPLICATION:
            raise XtirError(f"{path} is not a tuning database of xtir")
        if version > VERSION:
            raise XtirError(
                f"{path} has version {version}, and this xtir reads up to {VERSION}; upgrade xtir"
            )

    def _is_blank(self) -> bool:
        """SQLite would also take a file of one byte, or another program's that has no tables, for new."""
        return not self.path.exists() or self.path.stat().st_size == 0

    def _create(self) -> None:
        with self._open(create=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_blank():  # another process may have been quicker
                for statement in _SCHEMA:
                    connection.execute(statement)

    @contextmanager
    def _open(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection for each transaction, as one must not cross a fork or a thread."""
        mode = "rwc" if create else "rw"
        address = f"{self.path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, timeout=_WAIT_SECONDS, uri=True)) as connection, connection:
                yield connection
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise XtirError(f"cannot use the database {self.path}: {error}") from None

    def _select(self, condition: str, *values: object) -> dict[int, list[TuningRecord]]:
        """By task."""
        columns = ", ".join(f"trials.{name}" for name in _FIELDS)
        query = f"SELECT task, {columns} FROM {_JOINED} WHERE {condition} ORDER BY trials.id"
        found: dict[int, list[TuningRecord]] = {}
        with self._open() as connection:
            for task, *row in connection.execute(query, values):
                found.setdefault(task, []).append(_record_of(row))
        return found

    def add_task(self, task: ExtractedTask, work: float) -> int:
        """The source is kept, so that a later version can derive its keys anew."""
        row = (*task.key, task.family, work, ascii(task.task_name)[1:-1], str(task.mod.op))
        with self._open() as connection:
            connection.execute("INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
            query = "SELECT id FROM tasks WHERE structure = ? AND target = ? AND sizes = ?"
            return connection.execute(query, task.key).fetchone()[0]

    def add(self, task: int, record: TuningRecord) -> None:
        record.created = time.time()
        fields = {name: getattr(record, name) for name in _FIELDS if name != "id"}
        for name in _AS_JSON:
            fields[name] = json.dumps(fields[name])
        query = f"INSERT INTO trials (task, {', '.join(fields)}) VALUES (?{', ?' * len(fields)})"
        with self._open() as connection:
            record.id = connection.execute(query, (task, *fields.values())).lastrowid or 0

    def confirm(self, records: Iterable[TuningRecord]) -> None:
        """Store the figures of a final, all at once."""
        now = time.time()
        query = "UPDATE trials SET seconds=?, relative=?, bound=?, error=?, confirmed=? WHERE id=?"
        with self._open() as connection:
            for record in records:
                record.confirmed = now
                connection.execute(
                    query, (record.seconds, record.relative, record.bound, record.error, now, record.id)
                )

    def trials(self, task: int) -> list[TuningRecord]:
        return self._select("task = ?", task).get(task, [])

    def experience(self, target: Target, most: int) -> dict[int, list[TuningRecord]]:
        """The latest trials on a target, by task."""
        latest = f"SELECT trials.id FROM {_JOINED} WHERE target = ? ORDER BY 1 DESC LIMIT ?"
        return self._select(f"trials.id IN ({latest})", target_key(target), most)

    def nearby(self, task: int, most: int) -> list[TuningRecord]:
        """The best trials of the same kernel at other sizes, from the closest on."""
        query = """SELECT other.id FROM tasks AS own JOIN tasks AS other USING (family, target)
            WHERE own.id = ? AND other.id != own.id ORDER BY abs(other.work - own.work) LIMIT ?"""
        with self._open() as connection:
            others = [row[0] for row in connection.execute(query, (task, most))]
        found: list[TuningRecord] = []
        for other in others:
            best = sorted(self.trials(other), key=lambda record: record.rank)[:most]
            found += [record for record in best if record.decisions and not record.error]
        return found[:most]

    def _latest(
        self, mod: IRModule | PrimFunc, target: TargetLike, name: str
    ) -> tuple[PrimFunc, list[TuningRecord]]:
        """A function with symbolic sizes has the trials of the sizes at which it was last tuned."""
        functions = IRModule.from_expr(mod).prim_funcs
        if len(functions) != 1 and name not in functions:
            raise XtirError(f"the module has no PrimFunc {name!r}")
        func = functions.get(name) or next(iter(functions.values()))
        found = self._select("structure = ? AND target = ?", structure_of(func), target_key(Target(target)))
        return func, max(found.values(), key=lambda records: records[-1].id, default=[])

    def get_top_k(
        self, mod: IRModule | PrimFunc, top_k: int, target: TargetLike = "llvm"
    ) -> list[TuningRecord]:
        """The fastest trials of a function, whether or not they beat the default."""
        records = self._latest(mod, target, "main")[1]
        return sorted((record for record in records if record.rank < math.inf), key=lambda r: r.rank)[:top_k]

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """Failed trials too."""
        return [record for records in self._select("1").values() for record in records]

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: TargetLike = "llvm", workload_name: str = "main"
    ) -> TuningRecord | None:
        """The winner, which may be the default schedule; None for a function that was never tuned."""
        _, records = self._latest(mod, target, workload_name)
        defaults = (record for record in reversed(records) if record.space == DEFAULT and not record.error)
        return winner_of(records) or next(defaults, None)

    def query_schedule(
        self, mod: IRModule | PrimFunc, target: TargetLike = "llvm", workload_name: str = "main"
    ) -> Schedule | None:
        record = self.query_tuning_record(mod, target, workload_name)
        if record is None:
            return None
        func, _ = self._latest(mod, target, workload_name)
        sch = Schedule(func)
        with Target(target):
            record.trace.apply_to_schedule(sch)
        return sch

    def query_ir_module(
        self, mod: IRModule | PrimFunc, target: TargetLike = "llvm", workload_name: str = "main"
    ) -> IRModule | None:
        sch = self.query_schedule(mod, target, workload_name)
        return None if sch is None else sch.mod

    def digest(self) -> str:
        """Changes whenever a winner may."""
        with self._open() as connection:
            rows = connection.execute("SELECT id, program, created, confirmed FROM trials").fetchall()
        return hashlib.sha256(repr(rows).encode()).hexdigest()

    def __len__(self) -> int:
        with self._open() as connection:
            return connection.execute("SELECT count(*) FROM trials").fetchone()[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Database({str(self.path)!r})"

    def __enter__(self) -> Database:
        SCOPED_RULES.enter(Tuned(self))
        return self

    def __exit__(self, *_: object) -> None:
        SCOPED_RULES.leave()


class Tuned(ScheduleRule):
    """Replays the trace that beat the default schedule in a search. Each step is proved again."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def cache_key(self) -> str:
        return self.database.digest()

    def why_not(self, func: PrimFunc) -> str:
        return "the database has nothing for this function and target that beats the default"

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        record = self.database.query_tuning_record(func, target)
        if record is None or record.space == DEFAULT:
            return None
        try:
            sch = Schedule(func)
            record.trace.apply_to_schedule(sch)
        except XtirError as error:
            message = (
                f"{func.name} gets its default schedule, as the tuned one does not replay: {error.message}"
            )
            warn(message)
            return None
        return sch
