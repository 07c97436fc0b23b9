// Applies the functions of math.h to a scalar, or to a vector of any width, a register at a time.

namespace rd_math {

template <int bytes>
constexpr int register_for = bytes < 16 ? 16 : bytes < RD_REGISTER_BYTES ? bytes : RD_REGISTER_BYTES;
template <class V> using in_register = rd_vector<element<V>, register_for<sizeof(V)> / sizeof(element<V>)>;

// One register's worth of `x`. If that is too narrow it repeats, so that no spare lane takes a slow path.
template <class V> RD_INLINE in_register<V> part(V x, int number) {
  in_register<V> out;
  if constexpr (lanes<V> == 1 && single<V>) out = in_register<V>{x, x, x, x};
  else if constexpr (lanes<V> == 1) out = in_register<V>{x, x};
  else if constexpr (sizeof(V) < 16) out = in_register<V>{x[0], x[1], x[0], x[1]};
  else __builtin_memcpy(&out, (const u8*)&x + number * sizeof out, sizeof out);
  return out;
}

template <auto function, class V, class... Rest> RD_INLINE V apply(V x, Rest... rest) {
  constexpr int size = sizeof(in_register<V>);
  if constexpr (sizeof(V) == size) return function(x, rest...);
  else if constexpr (lanes<V> == 1) return function(part(x, 0), part(rest, 0)...)[0];
  else {
    V out;
#pragma GCC unroll 8
    for (int number = 0; number * size < int(sizeof(V)); number++) {
      auto result = function(part(x, number), part(rest, number)...);
      __builtin_memcpy((u8*)&out + number * size, &result, sizeof(V) < size ? sizeof(V) : size);
    }
    return out;
  }
}

}  // namespace rd_math

#define RD_APPLY(name, ...) rd_math::apply<rd_math::name<rd_math::in_register<V>>>(__VA_ARGS__)
#define RD_UNARY(name) template <class V> RD_INLINE V rd_##name(V x) { return RD_APPLY(name, x); }
#define RD_BINARY(name) template <class V> RD_INLINE V rd_##name(V x, V y) { return RD_APPLY(name, x, y); }
// One scalar instruction is quicker than a vector's, and as exact.
#define RD_EXACT(name, builtin)                                          \
  template <class V> RD_INLINE V rd_##name(V x) {                        \
    using rd_math::single;                                               \
    if constexpr (rd_math::lanes<V> == 1) return RD_LIBRARY(builtin, x); \
    else return RD_APPLY(name, x);                                       \
  }

RD_EXACT(sqrt, sqrt) RD_EXACT(floor, floor) RD_EXACT(ceil, ceil) RD_EXACT(round, rint)
RD_UNARY(rsqrt) RD_UNARY(exp) RD_UNARY(expm1) RD_UNARY(tanh) RD_UNARY(erf)
RD_UNARY(log) RD_UNARY(log1p) RD_UNARY(log2) RD_UNARY(log10) RD_BINARY(pow) RD_BINARY(fmod) RD_BINARY(quotient_to_square)
RD_UNARY(sin) RD_UNARY(cos) RD_UNARY(tan) RD_UNARY(asin) RD_UNARY(acos) RD_UNARY(atan) RD_BINARY(atan2)

#undef RD_REGISTER_BYTES
#undef RD_REGISTER
#undef RD_X86
#undef RD_ARM
#undef RD_LIBRARY
#undef RD_APPLY
#undef RD_UNARY
#undef RD_BINARY
#undef RD_EXACT
