// Scalar functions for one value or one SIMD register, a lane at a time.
#define RD_EACH_LANE(name, function, ...) \
  RD_INLINE f32 rd_##name(f32 a, f32 b = 0) { return __builtin_##function##f(__VA_ARGS__); } \
  RD_INLINE f64 rd_##name(f64 a, f64 b = 0) { return __builtin_##function(__VA_ARGS__); } \
  template <class V> RD_INLINE V rd_##name(V a, V b = V{}) { \
    for (unsigned lane = 0; lane < sizeof(V) / sizeof(a[0]); lane++) a[lane] = rd_##name(a[lane], b[lane]); \
    return a; \
  }
RD_EACH_LANE(exp, exp, a) RD_EACH_LANE(expm1, expm1, a) RD_EACH_LANE(log, log, a) RD_EACH_LANE(log1p, log1p, a)
RD_EACH_LANE(log2, log2, a) RD_EACH_LANE(log10, log10, a) RD_EACH_LANE(sin, sin, a) RD_EACH_LANE(cos, cos, a)
RD_EACH_LANE(tan, tan, a) RD_EACH_LANE(asin, asin, a) RD_EACH_LANE(acos, acos, a) RD_EACH_LANE(atan, atan, a)
RD_EACH_LANE(tanh, tanh, a) RD_EACH_LANE(erf, erf, a) RD_EACH_LANE(sqrt, sqrt, a) RD_EACH_LANE(floor, floor, a)
RD_EACH_LANE(ceil, ceil, a) RD_EACH_LANE(round, rint, a)
RD_EACH_LANE(pow, pow, a, b) RD_EACH_LANE(atan2, atan2, a, b) RD_EACH_LANE(fmod, fmod, a, b)
template <class V> RD_INLINE V rd_rsqrt(V a) { return 1 / rd_sqrt(a); }
