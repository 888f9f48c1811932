"""Every simulation of the validation. Units are nm, ps, amu, K and bar."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

OURS, OPENMM = ENGINES = "mlx-md", "openmm"
TEMPERATURE = 300.0
# These put two distributions of 900 waters about two standard deviations apart, where the slope
# of their ratio is best determined (Shirts, J. Chem. Theory Comput. 9, 909, 2013).
TEMPERATURE_GAP, PRESSURE_GAP = 8.0, 300.0
HALVED_STEPS = 0.004, 0.002, 0.001
PROTOCOL_CASES = "dppc_bilayer", "peptide_ff19sb", "opc_water"
OPEN_CASES = "vacuum", "gbn2"  # DHFR without its water, and with no cutoff
SUBSTEPS = 20  # in a trial of hybrid Monte Carlo
FEWEST_SAMPLES = 20  # of a shortened stage: enough for every analysis to run
FEWEST_ITERATIONS = 100  # of a shortened minimization: with 30, the bilayer blows up

# Milliseconds a step on a large GPU, ours and OpenMM's. They serve only to order the jobs.
_STEP_COSTS = {
    "water": (0.08, 0.07),
    "smooth_water": (0.1, 0.1),
    "dhfr": (0.1, 0.21),
    "dppc_bilayer": (0.12, 0.3),
    "peptide_ff19sb": (0.1, 0.2),
    "opc_water": (0.09, 0.07),
    "vacuum": (0.07, 0.06),
    "gbn2": (0.15, 0.25),
}


@dataclass(frozen=True)
class Stage:
    """A new simulation, from where the last one ended. The first draws velocities."""

    name: str
    integrator: str  # "verlet", "langevin", "rescale", "berendsen", "chain" or "hybrid"
    timestep: float
    steps: int
    every: int  # steps between samples
    record: tuple[str, ...] = ()  # properties of observables.Sample
    temperature: float = TEMPERATURE
    friction: float = 1.0  # or the inverse of the coupling time
    settle: int = 0  # further steps, before those that are sampled
    pressure: float | None = None
    volume_moves_every: int = 5
    semi_isotropic: bool = False
    cell_rescaling: bool = False  # in place of the Monte Carlo barostat
    minimize: int = 0  # iterations
    heat_from: float | None = None
    restrained: bool = False  # the heavy atoms of the solute

    def scaled(self, scale: float) -> "Stage":
        every = int(min(self.every, max(self.steps * scale / FEWEST_SAMPLES, 1)))
        samples = max(int(self.steps * scale / every), FEWEST_SAMPLES)
        return replace(
            self,
            steps=samples * every,
            every=every,
            settle=int(self.settle * scale),
            minimize=self.minimize and max(int(self.minimize * scale), FEWEST_ITERATIONS),
        )


@dataclass(frozen=True)
class Job:
    label: str
    engine: str
    system: str
    stages: tuple[Stage, ...]
    hydrogen_mass: float | None = None
    boxes_away: int = 0
    precision: str = "mixed"  # OpenMM's, on a GPU

    @property
    def name(self) -> str:
        return f"{self.label}.{self.engine}"

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode()) >> 2

    @property
    def steps(self) -> int:
        return sum(stage.settle + stage.steps for stage in self.stages)

    @property
    def seconds(self) -> float:
        """A rough guess, for the job alone on a GPU and without its start-up."""
        step, total = _STEP_COSTS[self.system][ENGINES.index(self.engine)], 0.0
        for stage in self.stages:
            cost = step + 0.04 * (stage.integrator in ("rescale", "berendsen", "chain"))
            cost *= SUBSTEPS if stage.integrator == "hybrid" else 1
            if stage.pressure is not None:
                cost += (2 * step + 0.2 * (self.engine == OPENMM)) / stage.volume_moves_every
            cost += (0.6 if "potential" in stage.record else 0.2) / stage.every
            total += cost * (stage.settle + stage.steps) + 4 * stage.minimize
        return total / 1000

    def scaled(self, scale: float) -> "Job":
        return replace(self, stages=tuple(stage.scaled(scale) for stage in self.stages))


def _drift() -> Iterator[Job]:
    stages = (
        Stage("warm", "langevin", 0.002, 4000, 4000, friction=5),
        Stage("main", "verlet", 0.002, 250_000, 250, ("potential", "kinetic"), settle=500),
    )
    yield from (Job("drift", engine, "dhfr", stages) for engine in ENGINES)
    yield Job("drift-far", OURS, "dhfr", stages, boxes_away=1000)


def _open_drift() -> Iterator[Job]:
    stages = (
        Stage("warm", "langevin", 0.002, 10_000, 10_000, friction=5, minimize=200),
        Stage("main", "verlet", 0.002, 150_000, 250, ("potential", "kinetic"), settle=500),
    )
    for case in OPEN_CASES:
        yield from (Job(f"drift-{case}", e, case, stages, precision="single") for e in ENGINES)


def _halving() -> Iterator[Job]:
    stages = [Stage("warm", "langevin", 0.002, 1000, 1000, friction=5)]
    for timestep in HALVED_STEPS:
        every = round(0.02 / timestep)
        record, name = ("potential", "kinetic"), f"{1000 * timestep:g}fs"
        stages.append(Stage(name, "verlet", timestep, 1000 * every, every, record, settle=100))
    yield from (Job("halving", engine, "smooth_water", tuple(stages)) for engine in ENGINES)


def _isobaric(thermostat: str, pressure: float, steps: int, *record: str) -> Stage:
    friction = 3 if thermostat == "langevin" else 10
    stage = Stage("main", thermostat, 0.004, steps, 100, ("volume", "density", *record))
    return replace(stage, friction=friction, settle=2500, pressure=pressure)


_AMBIENT = _isobaric("langevin", 1, 120_000, "potential", "kinetic")


def _ensembles() -> Iterator[Job]:
    def job(label: str, stage: Stage, engine: str = OURS) -> Job:
        return Job(label, engine, "water", (stage,))

    # Langevin's friction is the default here. In both engines, the middle scheme leaves part of
    # a step's noise along the constraints, which reads as friction * timestep / 4 too much heat.
    kinetic = Stage("main", "langevin", 0.002, 50_000, 50, ("kinetic",), settle=2500)
    yield job("kinetic-langevin", kinetic)
    yield job("kinetic-langevin", replace(kinetic, steps=25_000), OPENMM)
    for thermostat in "rescale", "berendsen":
        strong = replace(kinetic, integrator=thermostat, steps=25_000, every=25, friction=20)
        yield job(f"kinetic-{thermostat}", strong)
    # Strong friction slows a liquid down, and strong rescaling does not. Berendsen's thermostat
    # gets the configurations wrong only where it is weak, and then its distributions are so narrow
    # that they need a smaller gap to overlap.
    for thermostat, friction, steps, gap in [
        ("langevin", 5, 60_000, TEMPERATURE_GAP),
        ("rescale", 10, 45_000, TEMPERATURE_GAP),
        ("berendsen", 2, 100_000, TEMPERATURE_GAP / 2),
    ]:
        cold = Stage("main", thermostat, 0.004, steps, 75, ("potential",), settle=2500)
        cold = replace(cold, friction=friction)
        yield job(f"cold-{thermostat}", cold)
        yield job(f"warm-{thermostat}", replace(cold, temperature=TEMPERATURE + gap))
    yield job("ambient-langevin", _AMBIENT)
    yield job("ambient-rescale", _isobaric("rescale", 1, 45_000))
    for thermostat in "langevin", "rescale":
        yield job(f"pressed-{thermostat}", _isobaric(thermostat, 1 + PRESSURE_GAP, 45_000))


def _examples() -> Iterator[Job]:
    def job(label: str, stage: Stage) -> Job:
        return Job(label, OURS, "water", (stage,))

    record = "kinetic", "conserved"
    yield job("kinetic-chain", Stage("main", "chain", 0.002, 50_000, 50, record, settle=2500))
    record = "potential", "kinetic", "accepted"
    trials = Stage("main", "hybrid", SUBSTEPS * 0.002, 8000, 8, record, friction=5, settle=250)
    yield job("cold-hybrid", trials)
    yield job("warm-hybrid", replace(trials, temperature=TEMPERATURE + TEMPERATURE_GAP))
    for label, pressure in ("ambient", 1), ("pressed", 1 + PRESSURE_GAP):
        stage = _isobaric("langevin", pressure, 150_000, "pressure_read")
        yield job(f"{label}-cell", replace(stage, cell_rescaling=True, volume_moves_every=3))


def _water() -> Iterator[Job]:
    yield Job("ambient-langevin", OURS, "water", (_AMBIENT,))
    # Each of OpenMM's moves waits for the device several times.
    yield Job("ambient-langevin", OPENMM, "water", (replace(_AMBIENT, volume_moves_every=10),))
    record = "radial_distribution", "squared_displacements"
    weak = Stage("main", "langevin", 0.004, 50_000, 250, record, friction=0.5, settle=2500)
    yield from (Job("liquid", engine, "water", (weak,)) for engine in ENGINES)


def _folded() -> Iterator[Job]:
    temperatures = "solute_temperature", "solvent_temperature"
    stage = Stage("main", "langevin", 0.004, 500_000, 500, ("rmsd", *temperatures), settle=2500)
    yield Job("folded", OURS, "dhfr", (stage,), hydrogen_mass=1.5)
    brief = replace(stage, steps=25_000, every=100)
    yield Job("folded", OPENMM, "dhfr", (brief,), hydrogen_mass=1.5)
    halved = replace(stage, timestep=0.002, every=100, record=temperatures, settle=5000)
    yield Job("folded-2fs", OURS, "dhfr", (halved,), hydrogen_mass=1.5)


def _protocol() -> Iterator[Job]:
    # The peptide's case is a drop in a half-empty box, which 1 bar would take long to close.
    # DPPC is a fluid only above 314 K.
    for case, temperature, first_pressure, (compress, relax, production), moves_every in [
        ("dppc_bilayer", 323.0, 1.0, (7500, 17_500, 25_000), 25),
        ("peptide_ff19sb", TEMPERATURE, 500.0, (7000, 6000, 12_500), 25),
        ("opc_water", TEMPERATURE, 1.0, (2500, 2500, 70_000), 10),
    ]:
        base = Stage("", "langevin", 0.004, 0, 100, ("density",), temperature)
        heat = replace(base, name="heat", timestep=0.002, steps=4000, friction=5, heat_from=50)
        base = replace(base, semi_isotropic=case == "dppc_bilayer", pressure=1.0)
        stages = (
            replace(heat, minimize=400, restrained=case != "opc_water"),
            replace(base, name="compress", steps=compress, pressure=first_pressure),
            replace(base, name="relax", steps=relax, volume_moves_every=10),
            replace(base, name="main", steps=production, volume_moves_every=moves_every),
        )
        yield from (Job(case, engine, case, stages, hydrogen_mass=3) for engine in ENGINES)


EXPERIMENTS = {
    "drift": [*_drift()],
    "open-drift": [*_open_drift()],
    "halving": [*_halving()],
    "ensembles": [*_ensembles()],
    "examples": [*_examples()],
    "water": [*_water()],
    "folded": [*_folded()],
    "protocol": [*_protocol()],
}
JOBS = {job.name: job for jobs in EXPERIMENTS.values() for job in jobs}
