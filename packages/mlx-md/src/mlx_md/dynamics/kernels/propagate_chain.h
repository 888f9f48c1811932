// One time step of a Nose-Hoover chain of BEADS beads, by a single item. dynamics/chain.py has the layout.
#include "settings.h"

// Half a substep of one bead's velocity, under its force and the drag of the next bead.
FN float pushed(float velocity, float force, float next, float time) {
  const float kept = exp(-0.25f * time * next);
  return kept * (kept * velocity + 0.5f * time * force);
}

KERNEL propagate_chain(Item item, IN(float) chain, IN(float) kinetic, IN(float) fractions, IN(float) settings,
                       IN(int) clock, OUT(float) new_chain, OUT(float) log_scale, float freedom, int substeps) {
  const float frequency2 = settings[FRICTION] * settings[FRICTION];
  const float heat = 2.f * kinetic[0] / (freedom * present_kt(settings, clock));
  float v[BEADS + 1], moved[BEADS], growth = 0.f;
  for (int k = 0; k < BEADS; k++) v[k] = load_row(chain, k).z, moved[k] = load_row(chain, k).y;
  v[BEADS] = 0.f;

  for (int s = 0; s < substeps; s++) {
    const float time = fractions[s] * settings[TIMESTEP];
    for (int k = BEADS - 1; k > 0; k--)
      v[k] = pushed(v[k], (k == 1 ? freedom : 1.f) * v[k - 1] * v[k - 1] - frequency2, v[k + 1], time);
    v[0] = pushed(v[0], frequency2 * (heat * exp(2.f * growth) - 1.f), v[1], time);
    growth -= time * v[0];
    for (int k = 0; k < BEADS; k++) moved[k] += time * v[k];
    v[0] = pushed(v[0], frequency2 * (heat * exp(2.f * growth) - 1.f), v[1], time);
    for (int k = 1; k < BEADS; k++)
      v[k] = pushed(v[k], (k == 1 ? freedom : 1.f) * v[k - 1] * v[k - 1] - frequency2, v[k + 1], time);
  }

  for (int k = 0; k < BEADS; k++) {
    const float before = load_row(chain, k).x, position = before + moved[k];
    const row bead = {position, moved[k] - (position - before), v[k], 0.f};
    store_row(new_chain, k, bead);
  }
  store_row(new_chain, BEADS, load_row(chain, BEADS));
  log_scale[0] = growth;
}
