"""A conversation that outlives its process.

All that built the graph is kept in a journal. So a process may be ended at any moment, by Ctrl-C or
by a codelet, or be given to an engine: the next one is told the journal, and goes on from there.
"""

from __future__ import annotations

import weakref

from ._errors import Place, caller
from ._messages import place_message
from ._process import Answer, Process, Turn
from ._progress import Display

# Enough to make a write worth its cost, and few enough that the process works while Python does.
_BATCH = 256
# A program may hold thousands of graphs, but not as many processes.
_MOST_PROCESSES = 16
_SYNC = b"sync {}\n"

_recent: list[weakref.ref[Session]] = []


class Session:
    def __init__(self, journal: list[bytes] | None = None) -> None:
        self.journal = journal or []
        # The mistakes of so many messages have been raised, and so many have gone to the process.
        self._answered = len(self.journal)
        self._sent = 0
        self._place: Place | None = None
        self._process: Process | None = None
        self._turn = Turn()

    def __getstate__(self) -> tuple[list[bytes], int]:
        return self.journal, self._answered

    def __setstate__(self, state: tuple[list[bytes], int]) -> None:
        Session.__init__(self, state[0])
        self._answered = state[1]

    def tell(self, piece: bytes, place: Place) -> None:
        """Adds a piece that starts with `+`. If it is refused, the next `ask` raises that."""
        if place != self._place:
            self._move_to(place)
        self.journal.append(piece)
        if len(self.journal) - self._sent >= _BATCH:
            with self._turn:
                self._catch_up()

    def add(self, piece: bytes, arrays: bytes = b"") -> Answer:
        """Adds a piece, or raises its mistakes."""
        with self._turn:
            try:
                answer, _ = self._ask(arrays + piece, Display(False))
                if answer.is_ok:
                    self.journal.append(arrays + b"+" + piece)
                    self._answered = self._sent = len(self.journal)
            except BaseException:
                # It may have a piece that the journal has not.
                self.close()
                raise
        if not answer.is_ok:
            raise answer.error()
        return answer

    def ask(self, request: bytes, display: Display | None = None) -> tuple[Answer, Process]:
        """Asks for something that leaves the graph as it is. The answer may be a failure."""
        with self._turn, display or Display(False) as shown:
            return self._ask(request, shown)

    def get(self, request: bytes) -> Answer:
        answer, _ = self.ask(request)
        if not answer.is_ok:
            raise answer.error()
        return answer

    def go_back(self, pieces: int) -> None:
        """Drops all but so many pieces. The next process is told only those."""
        with self._turn:
            del self.journal[pieces:]
            self._answered, self._place = min(self._answered, pieces), None
            self._sent = 0
            self.release()

    def release(self) -> None:
        """Leaves the process to whoever else holds it."""
        self._process = None

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.end()

    def _move_to(self, place: Place) -> None:
        self._place = None
        self.journal.append(place_message(place))
        self._place = place

    def _ask(self, message: bytes, display: Display) -> tuple[Answer, Process]:
        if any(piece.startswith(b"+") for piece in self.journal[self._answered :]):
            self._settle()
        if (place := caller()) != self._place:
            self._move_to(place)
        process = self._catch_up()
        self._answered = len(self.journal)
        return process.ask(message, display.show, display.tick), process

    def _settle(self) -> None:
        """Raises the mistakes of the pieces that were told and not asked about."""
        answer = self._catch_up().ask(_SYNC)
        if answer.is_last:
            self._drop_fatal_pieces()
        self._answered = len(self.journal)
        if not answer.is_ok:
            raise answer.error()

    def _drop_fatal_pieces(self) -> None:
        """A codelet's `check` or `cycles` has crashed on some, and would in every later process."""
        while self._answered < len(self.journal):
            if self._catch_up(self._answered + 1).ask(_SYNC).is_last:
                del self.journal[self._answered]
            else:
                self._answered += 1

    def _catch_up(self, end: int | None = None) -> Process:
        """The process, once it has been sent the journal."""
        try:
            process = self._process if self._process and self._process.is_usable else self._start()
            process.send(b"".join(self.journal[self._sent : end]))
            self._sent = end or len(self.journal)
            return process
        except BaseException:
            self.close()
            raise

    def _start(self) -> Process:
        self._process = process = Process()
        self._sent = self._answered
        _make_room_for(self)
        if self._answered:
            # The files that `open` reads may have gone, and all else would fail for that.
            place, opening, *pieces = self.journal[: self._answered]
            if not (answer := process.ask(place + opening[1:])).is_ok:
                raise answer.error()
            process.send(b"".join(pieces))
            # What is refused again was raised the first time.
            answer = process.ask(_SYNC)
            if answer.is_last:
                raise answer.error()
        return process


def _make_room_for(session: Session) -> None:
    alive = [x for known in _recent if (x := known()) and x is not session and x._process]
    for oldest in alive[: max(len(alive) + 1 - _MOST_PROCESSES, 0)]:
        if not oldest._turn.is_taken:
            oldest.release()
    _recent[:] = [weakref.ref(x) for x in [*alive, session] if x._process]
