"""Who may read and write a source, so that what is made from it reveals it to nobody else."""

import os
import stat
import sys
from collections.abc import Iterable
from typing import IO, Self

UNRESTRICTED_MODE = 0o666  # restricts nobody
PRIVATE_MODE = 0o600  # for data in memory, whose permissions are unknown


class Mode(int):
    """Permission bits that remember which group each source file granted its group bits to.

    The integer value is the mode for a file of the process's own group. `&` combines the restrictions of two modes.
    """

    _grants: frozenset[tuple[int, int]]  # each source's permission bits and group id

    def __new__(cls, grants: Iterable[tuple[int, int]]) -> Self:
        grants = frozenset(grants)
        mode = super().__new__(cls, _intersect_grants(grants, get_process_group()))
        mode._grants = grants
        return mode

    def __getnewargs__(self) -> tuple[frozenset[tuple[int, int]]]:  # type: ignore[override]
        return (self._grants,)

    def __and__(self, other: int) -> Mode:
        return Mode(self._grants | as_mode(other)._grants)

    __rand__ = __and__

    def get_bits(self, group_id: int) -> int:
        """The widest permission bits for a file of group `group_id` that grant nobody more than every source does."""
        return _intersect_grants(self._grants, group_id)


def as_mode(bits: int) -> Mode:
    """`bits` as a `Mode`. The group bits of a plain integer apply to the process's own group."""
    return bits if isinstance(bits, Mode) else Mode([(bits, get_process_group())])


def get_mode(status: os.stat_result) -> Mode:
    """The mode that a file with this `status` grants."""
    return Mode([(status.st_mode, status.st_gid)])


def get_permission_mode(file: IO[bytes]) -> Mode:
    """The mode for a new file that grants no more than the open `file` does."""
    return get_mode(os.fstat(file.fileno()))


def get_process_group() -> int:
    """The effective group id. On Windows, which reports group 0 for every file, 0."""
    return 0 if sys.platform == "win32" else os.getegid()


def _intersect_grants(grants: Iterable[tuple[int, int]], group_id: int) -> int:
    allowed = UNRESTRICTED_MODE
    for bits, source_group_id in grants:
        if source_group_id != group_id:  # any user may be in either group, or in neither
            common = bits >> 3 & bits & stat.S_IRWXO
            bits = common << 3 | common
        allowed &= bits
    return allowed | PRIVATE_MODE
