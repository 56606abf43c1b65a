"""The state's side of `teach`: it takes, lists and removes the lessons of captures."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.model.lessons import Lesson, Lessons
from zeek_bridge.service.session import Session
from zeek_bridge.settings import DEFAULT_METHOD
from zeek_bridge.training.captures import MAX_FROM_CAPTURES, named, place_for

Report = dict[str, Any]


def take_captures(session: Session, captures: list[tuple[str, str]]) -> Callable[[], Report]:
    """Takes each capture's name and its lessons as JSON: all of them, or none if they do not fit."""
    taught, outcomes = session.engine.trainer.captures(), []
    for wanted_name, text in captures:
        lessons = Lessons.from_json(text.encode()).examples
        name, is_known = place_for(wanted_name, lessons, taught)
        if not is_known:
            taught[name] = named(lessons, name)
        outcomes.append({"name": name, "known": is_known})
    version = keep_captures(session, taught)
    return lambda: {"captures": outcomes, "model_version": version()}


def list_captures(session: Session) -> list[Report]:
    taught = session.engine.trainer.captures()
    return [{"name": name, "lessons": list(map(asdict, lessons))} for name, lessons in taught.items()]


def remove_captures(session: Session, names: list[str]) -> Callable[[], Report]:
    taught = session.engine.trainer.captures()
    if unknown := [name for name in names if name not in taught]:
        raise UserError(f"no capture is named {unknown[0]!r}; `teach --list` shows the names")
    removed = sum(len(taught.pop(name)) for name in set(names))
    version = keep_captures(session, taught)
    return lambda: {"lessons_removed": removed, "model_version": version()}


def keep_captures(session: Session, wanted: Mapping[str, Sequence[Lesson]]) -> Callable[[], int]:
    """Makes these the state's captures, and a model version of them. The function waits for its number."""
    engine, trainer = session.engine, session.engine.trainer
    if wanted == (before := trainer.captures()):
        return lambda: trainer.version
    if wanted and engine.settings.method != DEFAULT_METHOD:
        raise UserError(f"the method {engine.settings.method} takes no lessons; use {DEFAULT_METHOD}")
    if (total := sum(map(len, wanted.values()))) > MAX_FROM_CAPTURES:
        raise UserError(
            f"that would make {total:,} lessons from elsewhere, and a state holds {MAX_FROM_CAPTURES:,};"
            " nothing was taken, so give fewer or make room with `teach --remove`"
        )
    for name in [*before, *wanted]:
        trainer.put_capture(name, wanted.get(name, []))
    outcome = trainer.update(engine.log_time() or time.time())  # A new site has no log time yet.

    def version() -> int:
        if (update := outcome()).failed:
            raise UserError(f"the lessons are stored, but {update.note}")
        return update.version

    return version


ACTIONS = (take_captures, list_captures, remove_captures)
