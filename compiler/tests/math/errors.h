// Measures functions against the C library's at a higher precision. It prints the worst error of each, and a line for each fault.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <vector>

#include "../../support/abi.h"
#include "../../support/scalar.h"

constexpr int WIDEST = 16;
static int faults, samples;
static bool may_flush = true;

static u64 random_bits() {
  static u64 state = 1;
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return state;
}

static f64 uniform(f64 low, f64 high) { return low + (high - low) * ldexp(random_bits() >> 11, -53); }

template <class T> static T random_input() {
  u64 bits = random_bits();
  T any;
  memcpy(&any, &bits, sizeof any);
  switch (random_bits() % 8) {
    case 0: return any == any ? any : 0;
    case 1: return uniform(-1, 1);
    case 2: return uniform(-6, 6);
    case 3: return uniform(-1, 1) * (sizeof(T) == 4 ? 110 : 750);
    case 4: return 1 + ldexp(uniform(-1, 1), -int(bits % 30));
    case 5: return floor(exp(uniform(0, sizeof(T) == 4 ? 12 : 30))) * 1.57079632679489661923L;
    case 6: return rint(uniform(-40, 40)) / 2;
    default: return ldexp(uniform(-1, 1), int(bits % 100) - 50);
  }
}

template <class T> struct Inputs {
  std::vector<T> x, y;

  Inputs() {
    using Limits = std::numeric_limits<T>;
    const T odd = 2 / Limits::epsilon() - 1, overflow = log(Limits::max());
    const T special[] = {0, Limits::denorm_min(), Limits::min() / 3, Limits::min(), Limits::epsilon(), 0.5, 0.75, 1,
                         1 - Limits::epsilon() / 2, 1.5, 2, 2.5, 3, overflow, nextafter(overflow, T(0)), odd / 2, odd,
                         odd + 1, Limits::max(), INFINITY, NAN};
    for (T a : special)
      for (T b : special) add(a, b), add(a, -b), add(-a, b), add(-a, -b);
    for (int count = 0; count < samples || x.size() % WIDEST; count++) {
      T a = random_input<T>();
      // Powers near the ends of the range need the most from their logarithm.
      add(a, count % 4 ? random_input<T>() : T(uniform(-1, 1) * overflow / log(fabs(a))));
    }
  }

  void add(T a, T b) { x.push_back(a), y.push_back(b); }
};

template <class T> using Function = void (*)(const T* x, const T* y, T* out);
using Reference = long double (*)(long double, long double);

template <class T> static bool same(T a, T b) { return a != a ? b != b : memcmp(&a, &b, sizeof a) == 0; }

// In units of the last place. A subnormal result may have been flushed, and zeros and infinities must be exact.
template <class T> static f64 error(T got, long double want, bool flushing) {
  using Limits = std::numeric_limits<T>;
  if (want != want || got != got || want == 0 || isinf(want)) return same(got, T(want)) ? 0 : INFINITY;
  if (signbit(got) != signbit(want)) return INFINITY;
  if (flushing && may_flush && got == 0 && fabsl(want) < Limits::min()) return 0;
  long double top = ldexpl(1, Limits::max_exponent), size = fminl(fabsl(want), top);
  int exponent = ilogbl(fmaxl(fminl(size, Limits::max()), Limits::min()));
  return fabsl(fminl(fabs(got), top) - size) / ldexpl(Limits::epsilon(), exponent);
}

static void set_flushing(bool flushing) {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(flushing && may_flush ? 0x9f80 : 0x1f80);
#endif
}

// The widths are of 1, 2, 8 and `WIDEST` lanes, as far as they go.
template <class T, int count> static void check(const char* name, f64 bound, Reference reference, const Function<T> (&widths)[count]) {
  static const Inputs<T> inputs;
  const int lanes[] = {1, 2, 8, WIDEST};
  f64 worst = 0;
  int reported = 0;
  for (size_t start = 0; start < inputs.x.size(); start += WIDEST) {
    const T *x = &inputs.x[start], *y = &inputs.y[start];
    T got[2][count][WIDEST];
    for (int flushing : {1, 0}) {
      set_flushing(flushing);
      for (int width = 0; width < count; width++)
        for (int at = 0; at < WIDEST; at += lanes[width]) widths[width](x + at, y + at, got[flushing][width] + at);
    }
    for (int at = 0; at < WIDEST; at++) {
      long double want = reference(x[at], y[at]);
      for (int flushing : {1, 0}) {
        T scalar = got[flushing][0][at];
        f64 ulps = error(scalar, want, flushing);
        bool agree = true;
        for (auto& other : got[flushing]) agree &= same(scalar, other[at]);
        worst = fmax(worst, ulps);
        if ((ulps <= bound && agree) || reported++ >= 3) continue;
        faults++;
        printf("FAULT f%zu %s(%a, %a) = %a, not %La%s%s\n", 8 * sizeof(T), name, x[at], y[at], scalar, want,
               agree ? "" : "; widths differ", flushing ? "; flushing" : "");
      }
    }
  }
  printf("f%zu %s %.2f\n", 8 * sizeof(T), name, worst);
}

template <class T> static void expect(const char* what, T x, T got, f64 want) {
  if (got != want) faults++, printf("FAULT %s of %g is %a, not %a\n", what, x, got, want);
}

// People compare these with `==`, or round them down. `also` checks what else follows from each power.
template <class T, class Pow, class Also> static void check_exact_powers(Pow pow, Also also) {
  for (int base = 2; base < 200; base++) {
    T power = 1;
    for (int k = 0; power < 1 / std::numeric_limits<T>::epsilon(); k++, power *= base) {
      expect<T>("a power", base, pow(T(base), T(k)), power);
      if (k == 2) expect("the root", power, pow(power, T(0.5)), base);
      also(base, k, power);
    }
  }
}
