"""What the pair force and the mesh of a nonbonded scheme share."""

from collections.abc import Mapping

from ..interface import Force, Term


class SchemeForce(Force):
    _terms: dict[str, Term]

    @property
    def terms(self) -> Mapping[str, Term]:
        return self._terms

    def add_to_names(self, suffix: str) -> None:
        """To its own and those of its terms, which sets a further scheme apart from the first."""
        self.name += suffix
        self._terms = {name + suffix: term for name, term in self._terms.items()}
