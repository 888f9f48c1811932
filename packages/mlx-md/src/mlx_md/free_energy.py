"""Free energies from the samples of a run. See docs/free-energy.md."""

from .jobs.sample_log import read_samples
from .sampling.estimators import Difference, Estimate, NoOverlap, Profile, estimate
from .sampling.samples import Samples

__all__ = ["Difference", "Estimate", "NoOverlap", "Profile", "Samples", "estimate", "read_samples"]
