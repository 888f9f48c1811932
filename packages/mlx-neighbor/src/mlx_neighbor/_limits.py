"""What a search refuses, and what its kernels tell the host."""

from enum import IntEnum

# Three shifts for each must be within reach of a 32-bit index.
MAX_PAIRS = 700_000_000
# Distance tests in one search, as estimated from the bins: about what the longest list takes.
MAX_TESTS = 4e10
# Bins that one atom looks at. They pass 27 where the cutoff is longer than the box.
MAX_IMAGES = 1e7


class Note(IntEnum):
    """A search reports the greatest that it meets. From BAD_BOX on, it lists nothing."""

    OPEN = 0
    PERIODIC = 1
    BOXES_DIFFER = 2
    DOUBTFUL_BOX = 3  # nearly flat, or perhaps meant as three lengths for each system
    BAD_BOX = 4
    TOO_MANY_TESTS = 5
    TOO_MANY_IMAGES = 6
    TOO_MANY_BOXES_AWAY = 7
    BAD_SPECIES = 8
    BAD_BATCH = 9
    BAD_POSITION = 10
    USED_UP = 11  # of a list's skin


def refusal(note: int, cutoff: float) -> ValueError:
    """For a search that has failed although the host finds no fault in its arguments."""
    messages: dict[int, str] = {
        Note.TOO_MANY_TESTS: f"a cutoff of {cutoff:g} needs over {MAX_TESTS:.0e} distance tests "
        "for these atoms. Are cutoff and positions in the same unit?",
        Note.TOO_MANY_BOXES_AWAY: "positions: an atom is too many boxes away for 32-bit shifts",
        Note.BAD_BATCH: "batch has a number of 2**31 - 1 or more: number the systems from zero",
        Note.BAD_POSITION: "positions: an atom is at the limit of 1e7 cutoffs from the origin",
    }
    return ValueError(
        messages.get(
            note,
            f"a cutoff of {cutoff:g} reaches over {MAX_IMAGES:.0e} images of the box, or the box "
            "is too skewed to reduce. Are cutoff and box in the same unit?",
        )
    )


def checked_pairs(pairs: int) -> int:
    if pairs > MAX_PAIRS:
        raise ValueError(f"the cutoff gives {pairs:,} pairs or more; the limit is {MAX_PAIRS:,}")
    return pairs
