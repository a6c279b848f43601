"""Solve a Sudoku, given as 81 digits row by row, with 0 or . for an empty cell.

The grid holds the candidates of each cell as a mask, with bit d - 1 for the digit d. The solver
fills every cell that is forced, and then guesses in a cell that has the fewest candidates.
"""

ALL_DIGITS = 511
FILLED = 512  # is added to the mask of a cell that has its digit


def fill_cell(grid: list[int], cell: int, bit: int) -> bool:
    """Put the digit `bit` in `cell`, and remove it from the rest of its row, column and box.

    Like the next two functions, return False on a contradiction.
    """
    grid[cell] = FILLED + bit
    row, column = divmod(cell, 9)
    for peer in range(column, 81, 9):
        if grid[peer] & bit and peer != cell and not remove_candidate(grid, peer, bit):
            return False
    for peer in range(cell - column, cell - column + 9):
        if grid[peer] & bit and peer != cell and not remove_candidate(grid, peer, bit):
            return False
    corner = cell - row % 3 * 9 - column % 3
    for start in range(corner, corner + 27, 9):
        if start != cell - column % 3:
            for peer in range(start, start + 3):
                if grid[peer] & bit and not remove_candidate(grid, peer, bit):
                    return False
    return True


def remove_candidate(grid: list[int], cell: int, bit: int) -> bool:
    """Remove the digit `bit` from `cell`, and fill the cell if one candidate is left."""
    mask = grid[cell] - bit
    if mask & (mask - 1):
        grid[cell] = mask
        return True
    return mask != FILLED and fill_cell(grid, cell, mask)


def fill_unique_cells(grid: list[int], start: int, step: int, gap: int) -> bool:
    """Fill each cell that is the only one for some digit in a row, column or box.

    Its cells begin at `start` and are `step` apart, with `gap` more after every third.
    """
    seen = excluded = 0  # a digit is excluded if it fits in two cells, or is already there
    cell = start
    for _ in range(3):
        stop = cell + 3 * step
        while cell < stop:
            mask = grid[cell]
            excluded |= mask if mask > FILLED else seen & mask
            seen |= mask
            cell += step
        cell += gap
    if seen & ALL_DIGITS != ALL_DIGITS:
        return False
    if unique := ALL_DIGITS - (excluded & ALL_DIGITS):
        for index in range(9):
            cell = start + index * step + index // 3 * gap
            mask = grid[cell] & unique
            if mask and grid[cell] < FILLED and not fill_cell(grid, cell, mask & -mask):
                return False
    return True


def solve_grid(grid: list[int]) -> list[int] | None:
    """Return the completed grid, or None if there is none."""
    for index in range(9):
        if not (
            fill_unique_cells(grid, 9 * index, 1, 0)
            and fill_unique_cells(grid, index, 9, 0)
            and fill_unique_cells(grid, index // 3 * 27 + index % 3 * 3, 1, 6)
        ):
            return None
    best_cell, best_count = -1, 10
    for cell, mask in enumerate(grid):
        if mask < FILLED and (count := mask.bit_count()) < best_count:
            best_cell, best_count = cell, count
            if count == 2:
                break
    if best_cell < 0:
        return grid
    candidates = grid[best_cell]
    while candidates:
        remaining = candidates & (candidates - 1)
        guess = grid.copy()
        if fill_cell(guess, best_cell, candidates - remaining) and (solution := solve_grid(guess)):
            return solution
        candidates = remaining
    return None


def main(text: str) -> str | bool:
    """Return the solution, or False if there is none.

    >>> main("530070000600195000098000060800060003400803001700020006060000280000419005000080079")
    '534678912672195348198342567859761423426853791713924856961537284287419635345286179'
    """
    symbols = [symbol for symbol in text if symbol.isdigit() or symbol == "."]
    if len(symbols) != 81:
        raise ValueError("a puzzle has 81 cells")
    grid = [ALL_DIGITS] * 81
    for cell, symbol in enumerate(symbols):
        if symbol not in ("0", "."):
            bit = 1 << (int(symbol) - 1)
            if not (grid[cell] & bit and fill_cell(grid, cell, bit)):
                return False
    solution = solve_grid(grid)
    if solution is None:
        return False
    return "".join(str((mask - FILLED).bit_length()) for mask in solution)


if __name__ == "__main__":
    print(main(input()))
