// Where each value is in the settings and in the clock. dynamics/settings.py makes both.
enum { TIMESTEP, FRICTION, FINAL_KT, KT_PER_RAMP_STEP };
enum { STEP_LOW, STEP_HIGH, SEED_LOW, SEED_HIGH, RAMP_STEPS };

FN float present_kt(const DEVICE float* settings, const DEVICE int* clock) {
  return settings[FINAL_KT] + settings[KT_PER_RAMP_STEP] * to_float(clock[RAMP_STEPS]);
}
