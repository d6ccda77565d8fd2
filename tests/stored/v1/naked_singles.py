from sdlm.sudoku import consistent_values


class NakedSingles:
    def sets(self, grids):
        return consistent_values(grids, 1)


def make():
    return NakedSingles()
