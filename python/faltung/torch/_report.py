"""What the `torch.compile` back end did with each graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Record:
    # Why Dynamo ended the graph before the end of its function, and where.
    graph_break: str | None
    parts: int = 0
    in_faltung: Counter[str] = field(default_factory=Counter)
    # By operation and reason.
    in_pytorch: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The errors after which a part has gone back to PyTorch.
    failures: list[str] = field(default_factory=list)

    def add_part(self, operations: Iterable[str]) -> None:
        self.parts += 1
        self.in_faltung.update(operations)

    def lines(self, number: int) -> Iterable[str]:
        ours, theirs = self.in_faltung.total(), self.in_pytorch.total()
        parts = f"{self.parts} part{'' if self.parts == 1 else 's'}"
        yield f"Graph {number}: {ours} of {ours + theirs} operations run in faltung, in {parts}"
        if ours:
            yield f"  faltung: {_counts(self.in_faltung)}"
        for reason in dict.fromkeys(reason for _, reason in self.in_pytorch):
            own = {name: count for (name, why), count in self.in_pytorch.items() if why == reason}
            yield f"  PyTorch, since {reason}: {_counts(Counter(own))}"
        for failure in self.failures:
            yield f"  A part has gone back to PyTorch, since faltung refused it: {failure}"
        if self.graph_break:
            yield f"  It ends at a graph break: {self.graph_break}"


def _counts(operations: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in operations.most_common())


_RECORDS: list[Record] = []


def add(ending: Any) -> Record:
    """A new record, for a graph that Dynamo ended with this `GraphCompileReason`."""
    graph_break = None
    if ending is not None and ending.graph_break:
        places = [f" ({frame.filename}:{frame.lineno})" for frame in ending.user_stack[-1:]]
        graph_break = "".join([*ending.reason.splitlines()[:1], *places])
    _RECORDS.append(Record(graph_break))
    return _RECORDS[-1]


def clear() -> None:
    _RECORDS.clear()


def report() -> str:
    """Says, for each graph that `torch.compile` has given to faltung, what runs where and why.

    The text is for people to read, and may change. `torch.compiler.reset()` clears it.
    """
    lines = [line for number, record in enumerate(_RECORDS, 1) for line in record.lines(number)]
    return "\n".join(lines) or (
        "No graph has reached faltung. Dynamo compiles a model at its first call, and the "
        "environment variable TORCH_LOGS=graph_breaks shows what it could not trace."
    )
