"""The document model that the text and HTML renderers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells. The first cell of a row is its label."""

    title: str
    header: Sequence[str]  # a heading may contain line breaks
    rows: Sequence[Sequence[str]]
    is_collapsed: bool = False  # in HTML


@dataclass(frozen=True)
class Image:
    svg: bytes
    caption: str  # empty if the section explains several images together
    title: str = ""


@dataclass(frozen=True)
class ChartRow:
    """A point, with an optional thin line (`interval`) and thick line (`box`)."""

    label: str
    value: float
    interval: tuple[float, float] | None = None
    box: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """A dot plot on one horizontal axis. It is drawn in HTML, not by Matplotlib, so that long labels wrap."""

    title: str
    rows: Sequence[ChartRow]
    caption: str
    includes_zero: bool = False


@dataclass(frozen=True)
class Section:
    """Tables and their explanations. Only HTML shows the title, charts and images."""

    title: str
    tables: Sequence[Table] = ()
    paragraphs: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    images: Sequence[Image] = ()
    is_collapsed: bool = False  # in HTML


@dataclass(frozen=True)
class UserShares:
    """The shares of users who are better and worse off with one model than with another."""

    statement: str
    caption: str
    better: float
    worse: float


@dataclass(frozen=True)
class ReportHeader:
    """The top of an HTML report."""

    decision: str
    user_shares: UserShares | None = None
    findings: Sequence[str] = ()  # sentences that qualify the decision
    facts: Mapping[str, str] = field(default_factory=dict)  # formatted values, by label
