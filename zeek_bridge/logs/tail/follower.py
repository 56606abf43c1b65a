"""Follows logs through rotation as blocks of whole lines, each line once, without parsing them."""

import heapq
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf

from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.schema import Batch, Positions
from zeek_bridge.logs.tail.blocks import BLOCK_BYTES, Block, Cut, Diverged, next_cut
from zeek_bridge.logs.tail.bookmarks import MAX_BOOKMARKS, Bookmark, Bookmarks
from zeek_bridge.logs.tail.catalogue import Catalogue
from zeek_bridge.logs.tail.content import Content, Pipe
from zeek_bridge.logs.tail.copies import Copy, Replaced
from zeek_bridge.logs.tail.discovery import STDIN, is_pipe
from zeek_bridge.logs.tail.heads import BACKWARDS, Head, read_head
from zeek_bridge.logs.tail.recognition import Kind


@dataclass(frozen=True)
class RawBatch(Batch):
    blocks: list[Block]


class Follower:
    """A `Source[RawBatch]`. It always reads from the log whose next records are the oldest."""

    def __init__(
        self,
        kind: Kind,
        patterns: Sequence[str],
        positions: Positions,
        *,
        follow: bool,
        sensor: str = "",
        block_bytes: int = BLOCK_BYTES,
        max_bookmarks: int = MAX_BOOKMARKS,
    ) -> None:
        self.follow = follow
        self._block_bytes = block_bytes
        self._bookmarks = Bookmarks(positions, f"{kind.name}/{sensor}/", max_bookmarks)
        self._catalogue = Catalogue(
            kind, [p for p in patterns if not is_pipe(p)], self._bookmarks.headers(), follow=follow
        )
        self._streams = [_Stream(kind, p, follow=follow) for p in dict.fromkeys(patterns) if is_pipe(p)]
        self._complaints = Complaints()
        self._blocks: list[Block] = []
        self._bad_lines = self._gaps = 0
        self._bad_because = ""
        # Logs that cannot vanish without leaving a gap.
        self._owed = {log for log, mark in self._bookmarks.by_log.items() if mark.unfinished and follow}
        self._take_stock()

    def read(self, blocks: int = 1, *, companions: bool = True) -> RawBatch | None:
        if self._catalogue.poll():
            self._take_stock()
        room = self._fill(blocks * self._block_bytes, lambda copy: companions or not copy.is_companion)
        for stream in self._streams:
            while room > 0 and (cut := stream.next_cut(min(room, self._block_bytes))):
                room -= self._accept(cut, stream.name)
        return self._take_batch()

    def read_companions(self, blocks: int, until: float = inf) -> RawBatch | None:
        """From the companion logs that have not been read past a time."""
        self._fill(blocks * self._block_bytes, lambda copy: self._is_companion_before(copy, until))
        return self._take_batch()

    def has_companions(self, until: float) -> bool:
        return any(self._is_companion_before(copy, until) for copy in self._catalogue.changed)

    def backlog_bytes(self) -> int:
        return self._backlog_bytes

    def close(self) -> None:
        self._catalogue.close()
        for stream in self._streams:
            stream.close()

    def _fill(self, room: int, is_due: Callable[[Copy], bool]) -> int:
        while (room := self._read_files(room, is_due)) > 0 and not self._catalogue.is_current():
            self._catalogue.sweep()
            self._take_stock()
        return room

    def _is_companion_before(self, copy: Copy, time: float) -> bool:
        assert copy.head
        return copy.is_companion and (self._bookmarks.get(copy.log).time or copy.head.earliest) <= time

    def _take_batch(self) -> RawBatch | None:
        if self._bookmarks.is_overfull():
            self._bookmarks.evict(self._catalogue.logs())

        changes = self._bookmarks.take_changes()
        if not (self._blocks or changes or self._bad_lines or self._gaps):
            return None
        batch = RawBatch(
            self._blocks,
            positions=changes,
            bad_lines=self._bad_lines,
            bad_because=self._bad_because * bool(self._bad_lines),
            gaps=self._gaps,
        )
        self._blocks, self._bad_lines, self._gaps = [], 0, 0
        return batch

    def _take_stock(self) -> None:
        """Reports the logs that vanished before their end was read, and notes the new ones."""
        if self._owed - self._catalogue.logs().keys() and self._catalogue.is_complete():
            self._catalogue.sweep()  # A file can be missed once, by being renamed during a sweep.
            for log in self._owed - self._catalogue.logs().keys():
                mark = self._bookmarks.get(log)
                reached = f"read to about {datetime.fromtimestamp(mark.time, UTC):%F %T} UTC"
                self._gap("A log was truncated or deleted before its end", reached if mark.time else "unread")
                self._settle(log, replace(mark, unfinished=False))
        if self.follow:
            self._bookmarks.keep_headers(self._catalogue.headers)
        self._mark_twins()
        self._owed.update(copy.log for copy in self._unread() if copy.log not in self._bookmarks.by_log)
        self._measure_backlog()

    def _mark_twins(self) -> None:
        """Of logs that start with one record in different formats, only one is read: Zeek's own, if new."""

        def claim(copy: Copy) -> tuple[bool, int, str]:
            return copy.log not in self._bookmarks.by_log, _format_rank(copy), copy.path

        chosen: dict[tuple[str, bytes], Copy] = {}
        for copy in sorted(self._catalogue.copies(), key=claim):
            if copy.head and copy.head.first_record and not self._bookmarks.get(copy.log).is_twin:
                first = chosen.setdefault((copy.name, copy.head.first_record), copy)
                if _format_rank(first) != _format_rank(copy) and copy.log not in self._bookmarks.by_log:
                    self._settle(copy.log, Bookmark(is_twin=True))
                    self._complaints.warn(
                        "Passing over a log that is also there in another format", copy.path
                    )

    def _unread(self) -> list[Copy]:
        """The changed copies, less those that are known to have nothing new without being opened."""
        for copy in list(self._catalogue.changed):
            assert copy.head
            mark = self._bookmarks.get(copy.log)
            is_spent = mark.is_twin or (copy.is_packed and copy.status.st_size == mark.archive_bytes)
            if self.follow and copy.is_companion:
                is_spent |= copy.status.st_mtime < self._bookmarks.companions_since
            if is_spent or (
                copy.log not in self._owed and self._bookmarks.was_forgotten(copy.log, copy.head.time)
            ):
                self._checked(copy)
                self._catalogue.release(copy)
        return list(self._catalogue.changed)

    def _measure_backlog(self) -> None:
        unread: dict[str, int] = {}
        for copy in self._catalogue.changed:
            size = copy.unread_bytes(self._bookmarks.get(copy.log).offset)
            unread[copy.log] = max(size, unread.get(copy.log, 0))
        self._backlog_bytes = sum(unread.values())

    def _read_files(self, room: int, is_due: Callable[[Copy], bool]) -> int:
        """Fills up to `room` bytes of the batch, and returns the room that is left."""
        unread = list(filter(is_due, self._unread()))
        starts = {copy.log: copy.head.time for copy in unread if copy.head}

        def urgency(copy: Copy) -> tuple[float, bool, int, str, int]:
            # Of a log's copies the plain one goes first: it is cheaper, and an archive may be half written.
            time = self._bookmarks.get(copy.log).time or starts.get(copy.log, 0.0)
            return time, copy.is_packed, copy.status.st_mtime_ns, copy.path, id(copy)

        queue = [(urgency(copy), copy) for copy in unread]
        copies_left = Counter(copy.log for _, copy in queue)
        heapq.heapify(queue)
        while queue and room > 0 and self._catalogue.is_current():
            _, copy = heapq.heappop(queue)
            copies_left[copy.log] -= 1
            if not is_due(copy):
                continue
            try:
                room -= self._read_copy(
                    copy, min(room, self._block_bytes), is_last_hope=not copies_left[copy.log]
                )
            except Diverged:
                self._catalogue.release(copy)
                copy.log += "+"
            except (OSError, Replaced) as error:
                self._catalogue.discard(copy, error)
            if copy in self._catalogue.changed:
                copies_left[copy.log] += 1
                heapq.heappush(queue, (urgency(copy), copy))
        self._measure_backlog()
        return room

    def _read_copy(self, copy: Copy, size: int, *, is_last_hope: bool) -> int:
        assert copy.head
        self._catalogue.hold(copy)
        content = copy.open()
        is_idle = not self.follow or copy.is_quiet
        # A quiet archive without its end may be live, with the rest of a line still in the writer's buffer.
        is_final = (
            content.complete or bool(content.damage) or not self.follow or (is_idle and not copy.is_packed)
        )
        mark = self._bookmarks.get(copy.log)
        try:
            cut = next_cut(content, copy.head, mark, size, finished=is_final and is_last_hope)
        finally:
            copy.verify()

        if cut and cut.bookmark.offset > mark.offset:
            is_closed = cut.block is not None and b"\n#close" in b"\n" + cut.block.lines[-64:]
            self._settle(copy.log, replace(cut.bookmark, unfinished=self.follow and not is_closed))
            if cut.at_end and not (is_idle or content.complete or content.damage):
                self._checked(copy)  # Reading on now would chase a busy writer line by line.
            used = self._accept(cut, copy.path)
            return used if cut.at_end or not cut.block else size
        if not is_final and (content.complete or content.damage):
            return 0  # Its end has only now shown, so its last line gets another look.

        self._checked(copy)
        if cut and is_final:
            self._accept(cut, copy.path)
            self._finish(copy, content, cut.bookmark, is_last_hope=is_last_hope)
        elif content.complete:
            self._bookmarks.put(copy.log, replace(mark, archive_bytes=copy.status.st_size))
        if is_final or is_idle:
            self._catalogue.release(copy)
        return 0

    def _finish(self, copy: Copy, content: Content, mark: Bookmark, *, is_last_hope: bool) -> None:
        if copy.is_packed and not content.complete:
            if not is_last_hope:
                return
            self._gap(
                f"Cannot read all of an archive, since {content.damage or 'it is cut short'}", copy.path
            )
        archive_bytes = copy.status.st_size if copy.is_packed else mark.archive_bytes
        self._settle(copy.log, replace(mark, unfinished=False, archive_bytes=archive_bytes))

    def _checked(self, copy: Copy) -> None:
        copy.checked_version = copy.version
        self._catalogue.changed.discard(copy)

    def _settle(self, log: str, mark: Bookmark) -> None:
        self._bookmarks.put(log, mark)
        (self._owed.add if mark.unfinished else self._owed.discard)(log)

    def _accept(self, cut: Cut, name: str) -> int:
        if cut.problem:
            self._bad_lines, self._bad_because = self._bad_lines + 1, f"one {cut.problem}"
            self._complaints.warn(f"Skipped a line that {cut.problem}", name)
        if cut.block:
            self._blocks.append(cut.block)
        return len(cut.block.lines) if cut.block else 0

    def _gap(self, problem: str, name: str) -> None:
        self._gaps += 1
        self._complaints.warn(problem, name)


def _format_rank(copy: Copy) -> int:
    """Zeek's TSV, then JSON, then CSV."""
    assert copy.head
    header = copy.head.header
    return 1 if not header.fields else 0 if header.separator == b"\t" else 2


class _Stream:
    """Standard input or a named pipe. It cannot be read again, so its bookmark is not stored."""

    def __init__(self, kind: Kind, pattern: str, *, follow: bool) -> None:
        self.name = "standard input" if pattern == STDIN else pattern
        self._kind = kind
        self._descriptor = os.dup(sys.stdin.fileno()) if pattern == STDIN else os.open(pattern, os.O_RDONLY)
        self._content = Pipe(self._descriptor, wait=not follow)
        self._head: Head | None = None
        self._bookmark = Bookmark()

    def next_cut(self, size: int) -> Cut | None:
        if not (head := self._head or self._read_head()):
            return None
        for _ in range(2):  # The end of the stream may show only during the first look at its last line.
            cut = next_cut(self._content, head, self._bookmark, size, finished=self._content.complete)
            if cut and cut.bookmark != self._bookmark:
                self._bookmark = cut.bookmark
                return cut
        return None

    def _read_head(self) -> Head | None:
        text, self._head = read_head(self._content, finished=False, thorough=True)
        header = self._head.header if self._head else Header().after(text)
        is_decided = self._head or (
            self._content.complete and not self._kind.is_only_begun(text, header, growing=False)
        )
        if is_decided and self._kind.recognise(text, header, is_named=True) != self._kind.name:
            raise UserError(self._kind.refusal(self.name, text, header))
        if self._head and self._head.runs_backwards:
            raise UserError(f"cannot read {self.name}: {BACKWARDS}")
        return self._head

    def close(self) -> None:
        os.close(self._descriptor)
