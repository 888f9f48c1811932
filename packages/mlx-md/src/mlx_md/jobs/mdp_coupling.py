"""The thermostat and barostat of an mdp file, as fields of RunSettings.

Each function takes `given` as `stated_settings` does, and adds to `notes` for the header.
"""

import itertools
from collections.abc import Mapping
from typing import Any

from ..files.mdp import Mdp
from ..files.mdp.system import frozen_groups
from .settings import BAROSTAT_MODES, RANGES, has_thermostat

Fields = dict[str, Any]

_SHORTEST_COUPLING = 1 / RANGES["friction"][1]  # ps
# How many pressures and compressibilities each pcoupltype takes, and the axes of the first ones.
_AXES = {
    "isotropic": ["xyz"],
    "semiisotropic": ["xy", "z"],
    "surface-tension": ["xy", "z"],
    "anisotropic": ["x", "y", "z", "", "", ""],
}


def thermostat(
    mdp: Mdp, so_far: Mapping[str, Any], given: Mapping[str, Any], notes: list[str]
) -> Fields:
    key = "integrator" if mdp.choice("integrator") == "sd" else "tcoupl"
    kind = mdp.choice(key)
    if kind != "no" and mdp.has("tau-t") and max(mdp.numbers("tau-t")) < 0:
        kind = "no"
    own = {"no": "verlet", "sd": "langevin"}.get(kind, "rescale")
    own = "langevin" if kind.startswith("andersen") else own
    fields: Fields = {"integrator": own}
    if "integrator" not in given:
        if kind not in ("no", "sd", "v-rescale"):
            ours = "Langevin dynamics" if own == "langevin" else "stochastic velocity rescaling"
            notes.append(f"{mdp.stated(key)}: {ours}, for the canonical ensemble")
        if kind == "no" and mdp.choice("integrator") == "md":
            notes.append(f"{mdp.stated('integrator')}: velocity Verlet, in place of leap-frog")
    coupled = has_thermostat(given.get("integrator", own))
    if not coupled or (kind == "no" and not mdp.has("ref-t")):
        return fields | {"temperature": mdp.number("gen-temp", *RANGES["temperature"])}

    if not given.keys() & {"temperature", "temperatures"}:
        temperatures = _of_groups(mdp, "ref-t", mdp.numbers("ref-t", *RANGES["temperature"]))
        if len(set(temperatures)) > 1:
            mdp.refuse("ref-t", "mlx-md has one temperature for the whole system")
        fields["temperature"] = temperatures[0]
    if "friction" not in given:
        times = _of_groups(mdp, "tau-t", mdp.numbers("tau-t"))
        if min(times) < _SHORTEST_COUPLING:
            mdp.refuse("tau-t", "each must be above zero, as mlx-md couples all atoms or none")
        fields["friction"] = 1 / min(times)
        if len(set(times)) > 1:
            notes.append(f"{mdp.stated('tau-t')}: {min(times):g} ps for all")
    if given.get("integrator", own) == "rescale":
        if len(mdp.words("tc-grps")) > 1:
            notes.append(f"{mdp.stated('tc-grps')}: one thermostat for the whole system")
        fields["thermostat_every"] = _interval(mdp, {**so_far, **fields, **given})
    return fields


def _interval(mdp: Mdp, so_far: Mapping[str, Any]) -> int:
    """Steps between rescalings: nsttcouple, or at least five in a coupling time, as grompp has."""
    if (stated := mdp.count("nsttcouple", -1, int(RANGES["thermostat_every"][1]))) > 0:
        return stated
    # Each of these divides the interval of volume moves, so that both interrupt the same steps.
    return next((n for n in (25, 5) if 5 * n * so_far["timestep"] * so_far["friction"] <= 1), 1)


def annealing(mdp: Mdp, so_far: Mapping[str, Any], given: Mapping[str, Any]) -> Fields:
    kinds = [
        mdp.one_of("annealing", w, ("no", "single", "periodic")) for w in mdp.words("annealing")
    ]
    replaced = given.keys() & {"temperature", "temperatures", "heat_from"}
    if set(kinds) <= {"no"} or replaced or not has_thermostat(so_far["integrator"]):
        return {}
    counts = mdp.numbers("annealing-npoints", 0, 10**6)
    if len(counts) != len(kinds) or any(count % 1 for count in counts):
        mdp.refuse("annealing-npoints", f"it needs {len(kinds)} whole numbers, as annealing has")
    bounds = list(itertools.pairwise(itertools.accumulate(map(int, counts), initial=0)))
    columns = []
    for key, field in ("annealing-time", "annealing_times"), ("annealing-temp", "temperature"):
        if len(values := mdp.numbers(key, *RANGES[field])) != sum(counts):
            mdp.refuse(key, f"it needs {sum(counts):g} values, as annealing-npoints says")
        columns.append([tuple(values[first:last]) for first, last in bounds])
    plans = set(_of_groups(mdp, "annealing", list(zip(kinds, *columns, strict=True))))
    if len(plans) > 1:
        mdp.refuse("annealing", "mlx-md has one temperature, so all groups need the same points")
    ((kind, times, temperatures),) = plans
    if kind == "no":
        return {}
    if len(times) < 2 or sorted(times) != list(times) or times[-1] <= 0:
        mdp.refuse("annealing-time", "it needs two or more times for each group, in rising order")
    if times[0] > so_far["time_origin"]:
        mdp.refuse("annealing-time", f"the first must not be later than {mdp.stated('tinit')}")
    return {
        "annealing_times": list(times),
        "annealing_temperatures": list(temperatures),
        "annealing_repeats": kind == "periodic",
    }


def barostat(
    mdp: Mdp, so_far: Mapping[str, Any], given: Mapping[str, Any], notes: list[str]
) -> Fields:
    coupled = mdp.choice("pcoupl") != "no"
    if given.get("pressure", 0.0 if coupled else None) is None:
        return {}
    if not has_thermostat(so_far["integrator"]):
        if coupled and "integrator" not in given:
            mdp.refuse("pcoupl", "the Monte Carlo barostat of mlx-md needs a thermostat")
        return {}
    kind, new_mode = mdp.choice("pcoupltype"), bool(given.keys() & BAROSTAT_MODES)
    semi_isotropic = len(axes := _AXES[kind]) == 2
    fields: Fields = {"semi_isotropic": semi_isotropic, "anisotropic": kind == "anisotropic"}
    if not coupled:
        return fields

    compressible, pressures = (
        _by_axis(mdp, key, len(axes)) for key in ("compressibility", "ref-p")
    )
    moving = [n for n, names in enumerate(axes) if names and (compressible[n] or new_mode)]
    if kind == "anisotropic" and not new_mode:
        if any(pressures[3:]):
            mdp.refuse("ref-p", "mlx-md cannot apply a shear stress")
        if any(compressible[3:]) and not all(compressible):
            mdp.refuse("compressibility", "the box's angles can change only if all six do")
        fields |= {"anisotropic": not any(compressible[3:]), "flexible_cell": all(compressible)}
    if not moving:
        notes.append(f"{mdp.stated('compressibility')}: the box does not change")
        return {}
    fields["fixed_axes"] = "".join(names for n, names in enumerate(axes) if n not in moving)
    if kind == "surface-tension":
        if 1 not in moving:
            mdp.refuse("compressibility", "a surface tension needs a height that can change")
        fields["surface_tension"], moving = pressures[0] if 0 in moving else 0.0, [1]
    if len({pressures[n] for n in moving}) > 1 and "pressure" not in given:
        cause = "mlx-md has one pressure for all axes"
        mdp.refuse(
            "ref-p", f"{cause}; for a membrane under tension, use pcoupltype = surface-tension"
        )
    notes.append(f"{mdp.stated('pcoupl')}: Monte Carlo volume moves, for the isobaric ensemble")
    return fields | {"pressure": pressures[moving[0]]}


def _by_axis(mdp: Mdp, key: str, count: int) -> list[float]:
    """Further values are ignored, as by grompp."""
    values = mdp.numbers(
        key, 0 if key == "compressibility" else RANGES["pressure"][0], RANGES["pressure"][1]
    )
    if len(values) < count:
        mdp.refuse(key, f"{mdp.stated('pcoupltype')} needs {count} of these")
    return values[:count]


def _of_groups(mdp: Mdp, key: str, values: list[Any]) -> list[Any]:
    """The values of `key` for the temperature groups that are not frozen."""
    groups = mdp.words("tc-grps")
    if not values or len(values) != len(groups):
        mdp.refuse(
            key, f"a thermostat needs a value for each of its tc-grps, which names {len(groups)}"
        )
    frozen = {name.lower() for name in frozen_groups(mdp)}
    return [
        v for v, name in zip(values, groups, strict=True) if name.lower() not in frozen
    ] or values
