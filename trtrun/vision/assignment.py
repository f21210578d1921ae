"""Matching the rows and columns of a table one to one. SciPy does this, but is a large install."""

from typing import List, Tuple

import numpy as np


def best_pairs(gains: np.ndarray) -> List[Tuple[int, int]]:
    """The (row, column) pairs with the largest sum of `gains`. Only gains above 0 are paired."""
    possible = gains > 0
    # Most pairs have no rival for either their row or their column, and need no search.
    alone = possible & (possible.sum(axis=1) == 1)[:, None] & (possible.sum(axis=0) == 1)
    pairs = list(zip(*(indices.tolist() for indices in np.nonzero(alone))))
    contested = possible & ~alone
    rows, columns = np.flatnonzero(contested.any(axis=1)), np.flatnonzero(contested.any(axis=0))
    costs = -np.where(contested, gains, 0)[np.ix_(rows, columns)]
    if len(rows) <= len(columns):
        found = zip(rows, columns[_cheapest_columns(costs)])
    else:
        found = zip(rows[_cheapest_columns(costs.T)], columns)
    return sorted(pairs + [(int(i), int(j)) for i, j in found if possible[i, j]])


def _cheapest_columns(costs: np.ndarray) -> np.ndarray:
    """A column for every row at the least total cost, by Jonker and Volgenant's shortest paths."""
    rows, columns = costs.shape
    column_of, row_of = np.full(rows, -1, np.intp), np.full(columns, -1, np.intp)
    prices = np.zeros(columns)
    for start in range(rows):
        distances = costs[start] - prices
        came_from, is_settled = np.full(columns, start, np.intp), np.zeros(columns, bool)
        while True:
            column = int(np.where(is_settled, np.inf, distances).argmin())
            row = int(row_of[column])
            if row < 0:
                break
            is_settled[column] = True
            reduced = costs[row] - prices
            through = distances[column] + reduced - reduced[column]
            is_shorter = (through < distances) & ~is_settled
            distances[is_shorter], came_from[is_shorter] = through[is_shorter], row
        prices[is_settled] += distances[is_settled] - distances[column]
        while column >= 0:  # each row on the path moves on to the next column
            row = row_of[column] = int(came_from[column])
            column_of[row], column = column, int(column_of[row])
    return column_of
