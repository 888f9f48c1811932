// The dialect's `gather`, for scratch.
#if ON_HOST
FN vfloat gather_scratch(const SHARED float* p, vint index) { return gather(p, index); }
#else
FN vfloat gather_scratch(const SHARED float* p, vint index) { return p[index]; }
#endif
