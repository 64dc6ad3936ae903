"""Count the ways to place N queens. Tasks submit tasks, and wait for them.

sos-exec run queens.py -j 4 -- 9
"""

import sys

from sos_exec import futures

SIZE = int(sys.argv[1]) if len(sys.argv) > 1 else 8
PARALLEL_ROWS = 3


def solutions(queens):
    row = len(queens)
    if row == SIZE:
        return 1
    boards = [
        (*queens, column)
        for column in range(SIZE)
        if all(abs(column - other) not in (0, row - its_row) for its_row, other in enumerate(queens))
    ]
    each = futures.map if row < PARALLEL_ROWS else map
    return sum(each(solutions, boards))


if __name__ == "__main__":
    print(f"{SIZE} queens: {solutions(())} solutions")
