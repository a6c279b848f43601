"""The Game of Life, and other sets whose order needs CPython's exact hashes."""


def advance(cells):
    counts = {}
    for row, column in cells:
        for row_step in (-1, 0, 1):
            for column_step in (-1, 0, 1):
                if row_step or column_step:
                    neighbor = (row + row_step, column + column_step)
                    counts[neighbor] = counts.get(neighbor, 0) + 1
    return {cell for cell, count in counts.items() if count == 3 or (count == 2 and cell in cells)}


def main(text):
    cells = {(row, len(text) - 7) for row in range(3)}
    cells = advance(cells)
    mixed = set([None, 2**70, -(2**61), ((1,), True), 5, ()])  # noqa: C405
    numbers = set(range(0, 90, 13))
    popped = [numbers.pop(), numbers.pop(), numbers.add(0), numbers.pop(), mixed.pop()]
    return str([cells, mixed, popped, numbers])
