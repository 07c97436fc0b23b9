// Measures the functions of doubles.cuh, whose tables the command line includes. Its argument is as for check.cpp.
#include "errors.h"

#define __device__
#define __noinline__
#include "../../../tests/shim/words.h"
#include "../../support/doubles.cuh"

#define CHECK(name, call, reference)                                            \
  check<f64>(name, 4, [](long double x, long double y) { return reference; }, \
             {+[](const f64* x, const f64* y, f64* out) { *out = call; }})

int main(int, char** arguments) {
  samples = atoi(arguments[1]);
  may_flush = false;
  CHECK("exp", rd_exp(*x), expl(x));
  CHECK("log", rd_log(*x), logl(x));
  CHECK("erf", rd_erf(*x), erfl(x));
  CHECK("pow", rd_pow(*x, *y), powl(x, y));
  check_exact_powers<f64>([](f64 x, f64 y) { return rd_pow(x, y); }, [](int, int, f64) {});
  for (f64 one : {rd_exp(0), rd_erf(6), rd_erf(7)}) expect("a function", 0.0, one, 1);
  // Its high word alone looks like an infinity's.
  const f64 marked = rd_bitcast<f64>(0x7ff00000000007a2ULL);
  for (f64 got : {rd_exp(marked), rd_exp(-marked), rd_log(marked), rd_erf(marked), rd_pow(marked, 2), rd_pow(2, marked)})
    expect("whether a function is NaN", marked, f64(got != got), 1);
  return faults != 0;
}
