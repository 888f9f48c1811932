"""Stochastic cell rescaling (Bernetti and Bussi, J. Chem. Phys. 153, 114107, 2020).

Pass `moves=[CellRescaling()]` to a simulation that has a thermostat. Keep the coupling time over
100 times the interval, or the volume fluctuates too much.
"""

from dataclasses import dataclass

import mlx.core as mx

import mlx_md

BAR = 0.0602214076  # in kJ/mol/nm^3


@dataclass(frozen=True)
class CellRescaling(mlx_md.Move):
    pressure: float = 1.0  # bar
    coupling_time: float = 5.0  # ps
    compressibility: float = 4.5e-5  # 1/bar
    every: int = 10  # steps

    def apply(self, state):
        kt, volume = state.thermal_energy, state.volume
        pressure = (state.molecule_count * kt + mx.trace(state.virial()) / 3) / volume
        rate = self.compressibility / BAR * self.every * state.timestep / self.coupling_time
        growth = rate * (pressure - BAR * self.pressure)  # of the volume's logarithm
        growth += mx.sqrt(2 * kt * rate / volume) * state.noise()[0, 0]
        return mlx_md.scale_box(state, mx.exp(growth / 3))
