"""The keys of GROMACS's mdp files, up to its version 2026. docs/mdp.md says what each does here."""

# A key's default, whose type is the key's. A tuple holds the choices, with the default first.
Default = int | float | str | tuple[str, ...]

_NO_YES = ("no", "yes")
_MODIFIERS = (
    *("potential-shift", "potential-shift-verlet", "none"),
    *("force-switch", "potential-switch", "exact-cutoff"),
)

HONOURED: dict[str, Default] = {
    # The topology
    "include": "",
    "define": "",
    "constraints": ("none", "h-bonds", "all-bonds", "h-angles", "all-angles"),
    "mass-repartition-factor": 1.0,
    "freezegrps": "",
    "freezedim": "",
    "refcoord-scaling": ("no", "all", "com"),
    "disre": ("no", "simple", "ensemble"),
    "disre-weighting": ("conservative", "equal"),
    "disre-fc": 1000.0,
    "disre-tau": 0.0,
    # Nonbonded terms
    "coulombtype": (
        *("cut-off", "reaction-field", "reaction-field-zero", "pme", "ewald", "p3m-ad"),
        *("switch", "shift", "user", "pme-switch", "pme-user", "pme-user-switch", "poisson", "fmm"),
    ),
    "coulomb-modifier": _MODIFIERS,
    "rcoulomb": 1.0,
    "epsilon-r": 1.0,
    "epsilon-rf": 0.0,
    "vdwtype": ("cut-off", "pme", "shift", "switch", "user"),
    "vdw-modifier": _MODIFIERS,
    "rvdw-switch": 0.0,
    "rvdw": 1.0,
    "DispCorr": ("no", "enerpres", "ener", "allenerpres", "allener"),
    "fourierspacing": 0.12,
    "fourier-nx": 0,
    "fourier-ny": 0,
    "fourier-nz": 0,
    "pme-order": 4,
    "ewald-rtol": 1e-5,
    "ewald-rtol-lj": 1e-3,
    "lj-pme-comb-rule": ("geometric", "lorentz-berthelot"),
    "ewald-geometry": ("3d", "3dc"),
    "epsilon-surface": 0.0,
    # Dynamics
    "integrator": (
        *("md", "md-vv", "md-vv-avek", "sd", "steep", "cg", "l-bfgs"),
        *("bd", "nm", "tpi", "tpic", "mimic"),
    ),
    "tinit": 0.0,
    "dt": 0.001,
    "nsteps": 0,
    "init-step": 0,
    "mts": _NO_YES,
    "emtol": 10.0,
    "comm-mode": ("linear", "none", "angular", "linear-acceleration-correction"),
    "nstcomm": 100,
    "comm-grps": "",
    "ld-seed": -1,
    "gen-vel": _NO_YES,
    "gen-temp": 300.0,
    "gen-seed": -1,
    "continuation": _NO_YES,
    "tcoupl": (
        *("no", "v-rescale", "berendsen", "yes", "nose-hoover"),
        *("andersen", "andersen-massive"),
    ),
    "nsttcouple": -1,
    "tc-grps": "",
    "tau-t": "",
    "ref-t": "",
    "annealing": "",
    "annealing-npoints": "",
    "annealing-time": "",
    "annealing-temp": "",
    "pcoupl": ("no", "c-rescale", "berendsen", "isotropic", "parrinello-rahman", "mttk"),
    "pcoupltype": ("isotropic", "semiisotropic", "anisotropic", "surface-tension"),
    "compressibility": "",
    "ref-p": "",
    # Output
    "nstxout": 0,
    "nstvout": 0,
    "nstfout": 0,
    "nstlog": 1000,
    "nstenergy": 1000,
    "nstxout-compressed": 0,
    "compressed-x-precision": 1000.0,
    "compressed-x-grps": "",
    "energygrps": "",
}

# What mlx-md lacks: the one value that is accepted, and what any other asks for. For "0" that is
# any list of zeros.
REFUSED: dict[str, tuple[str, str]] = {
    "cutoff-scheme": ("verlet", "cutoffs by charge group"),
    "pbc": ("xyz", "a box that is not periodic along all three axes"),
    "periodic-molecules": ("no", "molecules that are bonded to their own images"),
    "morse": ("no", "Morse bonds in place of harmonic ones"),
    "implicit-solvent": ("no", "implicit solvent"),
    "energygrp-table": ("", "tabulated interactions"),
    "energygrp-excl": ("", "exclusions between energy groups"),
    "nwall": ("0", "walls"),
    "pull": ("no", "pulling"),
    "awh": ("no", "the accelerated weight histogram method"),
    "rotation": ("no", "enforced rotation"),
    "orire": ("no", "orientation restraints"),
    "free-energy": ("no", "free-energy perturbation"),
    "simulated-tempering": ("no", "simulated tempering"),
    "accelerate": ("0", "the acceleration of groups"),
    "cos-acceleration": ("0", "a cosine acceleration"),
    "deform": ("0", "a deforming box"),
    "swapcoords": ("no", "the swapping of ions"),
    "adress": ("no", "adaptive resolution"),
    "QMMM": ("no", "QM/MM"),
    "qmmm-cp2k-active": ("no", "QM/MM"),
    "density-guided-simulation-active": ("no", "forces from a density map"),
    "colvars-active": ("no", "Colvars"),
    "nnpot-active": ("no", "a neural network potential"),
    "fmm-backend": ("inactive", "the fast multipole method"),
    **{f"electric-field-{axis}": ("0", "an electric field") for axis in "xyz"},
    **{f"E-{axis}": ("0", "an electric field") for axis in "xyz"},
}

_WHOLE_NUMBERS = """
    simulation-part niter nstcgsteep nbfgscorr nstcalcenergy nstlist nh-chain-length
    nstpcouple lincs-order lincs-iter nstdisreout nstorireout init-lambda-state nstdhdl
    calc-lambda-neighbors sc-power dh-hist-size userint1 userint2 userint3 userint4
"""
_REAL_NUMBERS = """
    bd-fric emstep fcstep rtpi verlet-buffer-tolerance verlet-buffer-pressure-tolerance rlist
    rcoulomb-switch table-extension ensemble-temperature tau-p shake-tol lincs-warnangle
    wall-r-linpot wall-ewald-zfac orire-fc orire-tau init-lambda delta-lambda sc-alpha sc-r-power
    sc-sigma sc-gapsys-scale-linpoint-lj sc-gapsys-scale-linpoint-q sc-gapsys-sigma-lj
    dh-hist-spacing sim-temp-low sim-temp-high userreal1 userreal2 userreal3 userreal4
"""
_WORDS = """
    ensemble-temperature-setting print-nose-hoover-chain-variables constraint-algorithm Shake-SOR
    disre-mixed IMD-group user1-grps user2-grps QMMM-grps acc-grps deform-init-flow wall-type
    wall-atomtype wall-density orire-fitgrp couple-moltype couple-lambda0 couple-lambda1
    couple-intramol fep-lambdas mass-lambdas coul-lambdas vdw-lambdas bonded-lambdas
    restraint-lambdas temperature-lambdas init-lambda-weights init-lambda-counts
    init-wl-histogram-counts dhdl-print-energy sc-function sc-coul separate-dhdl-file
    dhdl-derivatives simulated-tempering-scaling nstexpanded mc-temperature nst-transition-matrix
    symmetrized-transition-matrix mininum-var-min weight-c-range init-wl-delta
"""
_OBSOLETE = """
    title cpp domain-decomposition andersen-seed dihre dihre-fc dihre-tau nstdihreout nstcheckpoint
    optimize-fft rlistlong nstcalclr ns-type nstgbradii rgbradii sa-algorithm sa-surface-tension
    QMmethod QMMMscheme QMbasis QMcharge QMmult SH CASorbitals CASelectrons SAon SAoff SAsteps
    MMChargeScaleFactor bOPT bTS E-xt E-yt E-zt
"""
# These tune an algorithm that mlx-md has its own settings for, or serve a feature that is refused.
NO_BEARING: dict[str, Default] = {
    **dict.fromkeys(_WHOLE_NUMBERS.split(), 0),
    **dict.fromkeys(_REAL_NUMBERS.split(), 0.0),
    **dict.fromkeys(_WORDS.split() + _OBSOLETE.split(), ""),
}
# How the further keys of such features start. Many are numbered, as pull-coord1-k is.
FAMILIES = (
    *("mts-level", "pull-", "awh", "rot-", "lmc-", "wl-", "weight-equil-", "gb-", "adress-"),
    *("swap-", "split-group", "massw-split", "solvent-group", "cyl0-", "cyl1-", "coupl-steps"),
    *("iontype", "bulk-offset", "threshold", "density-guided-simulation-", "qmmm-cp2k-"),
    *("colvars-", "nnpot-", "fmm-"),
)

RENAMED = {
    "unconstrained-start": "continuation",
    "foreign-lambda": "fep-lambdas",
    "verlet-buffer-drift": "verlet-buffer-tolerance",
    "nstxtcout": "nstxout-compressed",
    "xtc-grps": "compressed-x-grps",
    "xtc-precision": "compressed-x-precision",
}
