// Measures the functions of math.h. Its argument is the number of random inputs for each function.
#include "errors.h"

template <class T, int N> struct rd_vector_of { typedef T type __attribute__((vector_size(N * sizeof(T)))); };
template <class T, int N> using rd_vector = typename rd_vector_of<T, N>::type;

#include "../../support/math_basics.h"
#include "../../support/math.h"
#include "../../support/math_widths.h"

template <class T> static void check_exact_results() {
  check_exact_powers<T>([](T x, T y) { return rd_pow(x, y); }, [](int base, int k, T power) {
    if (base == 2) expect("log2", power, rd_log2(power), k);
    if (base == 4) expect("rsqrt", power, rd_rsqrt(power), ldexp(1, -k));
    if (base == 10) expect("log10", power, rd_log10(power), k);
  });
  for (T one : {rd_exp(T(0)), rd_cos(T(0)), rd_sin(T(M_PI / 2)), rd_tanh(T(30)), rd_erf(T(7)), -rd_expm1(T(-50))})
    expect<T>("a function", 0, one, 1);
}

#define WIDTH(V, T, call)                                                \
  [](const T* first, const T* second, T* out) {                          \
    V x, y;                                                              \
    memcpy(&x, first, sizeof x), memcpy(&y, second, sizeof y);           \
    x = call;                                                            \
    memcpy(out, &x, sizeof x);                                           \
  }
#define CHECK(name, bound, call, reference)                                            \
  check<T>(name, bound, [](long double x, long double y) { return reference; },        \
           {WIDTH(T, T, call), WIDTH(Two, T, call), WIDTH(Eight, T, call), WIDTH(Widest, T, call)})
#define UNARY(name) CHECK(#name, 4, rd_##name(x), name##l(x))

template <class T> static void check_all() {
  using Two = rd_vector<T, 2>;
  using Eight = rd_vector<T, 8>;
  using Widest = rd_vector<T, WIDEST>;
  UNARY(exp), UNARY(expm1), UNARY(log), UNARY(log1p), UNARY(log2), UNARY(log10), UNARY(tanh), UNARY(erf);
  UNARY(sin), UNARY(cos), UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan);
  CHECK("rsqrt", 4, rd_rsqrt(x), 1 / sqrtl(x));
  CHECK("pow", 4, rd_pow(x, y), powl(x, y));
  CHECK("atan2", 4, rd_atan2(x, y), atan2l(x, y));
  CHECK("sqrt", 0.5, rd_sqrt(x), sqrtl(x));
  CHECK("floor", 0, rd_floor(x), floorl(x));
  CHECK("ceil", 0, rd_ceil(x), ceill(x));
  CHECK("round", 0, rd_round(x), rintl(x));
  CHECK("fmod", 0, rd_fmod(x, y), fmodl(x, y));
  check_exact_results<T>();
}

int main(int, char** arguments) {
  samples = atoi(arguments[1]);
  check_all<f32>();
  check_all<f64>();
  return faults != 0;
}
