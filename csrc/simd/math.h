// Elementary functions over the vector type. Each lane depends on that lane alone, so a value is
// the same in a vector's body and in its tail. Polynomials are Chebyshev fits on the stated range.
#pragma once

#include <math.h>

#include <type_traits>

#include "hints.h"

namespace tmlp {
namespace {

template <class T>
struct Constants;

template <>
struct Constants<float> {
  static constexpr int mantissa_bits = 23;
  static constexpr float exponent_bias = 127, rounder = 0x1.8p23f;
  static constexpr float exp_floor = -104, exp_ceiling = 89, sine_limit = 4000;
  // Split so that an integer times any part but the last is exact.
  static constexpr float ln2[] = {0x1.62ep-1f, 0x1.0bfbe8p-15f};
  static constexpr float pi[] = {0x1.92p+1f, 0x1.fb4p-11f, 0x1.444p-23f, 0x1.68c234p-38f};
  static constexpr float expm1[] = {1.39261836e-3f, 8.36317905e-3f, 4.16665546e-2f, 1.6666577e-1f,
                                    0.5f};
  static constexpr float log[] = {2.95809859e-1f, 3.99887577e-1f, 6.66666851e-1f};
  static constexpr float sine[] = {-2.40610332e-8f, 2.75356277e-6f, -1.98410754e-4f, 8.33333272e-3f,
                                   -1.66666667e-1f};
  static constexpr float normal_tail[] = {
      1.53836033e-2f, 3.01873045e-2f, -2.87801445e-2f, -9.2284639e-2f, 3.29252168e-3f,
      2.62889657e-1f, 5.00663458e-1f, 5.50620434e-1f,  4.20168602e-1f, 2.33653029e-1f};
};

template <>
struct Constants<double> {
  static constexpr int mantissa_bits = 52;
  static constexpr double exponent_bias = 1023, rounder = 0x1.8p52;
  static constexpr double exp_floor = -746, exp_ceiling = 710, sine_limit = 1e6;
  static constexpr double ln2[] = {0x1.62e42ffp-1, -0x1.718432a1b0e26p-35};
  static constexpr double pi[] = {0x1.921fb548p+1, -0x1.de973dc8p-30, -0x1.9d9cceb8p-61,
                                  -0x1.1fc8f8cbb5bf7p-92};
  static constexpr double expm1[] = {2.09146869680868772e-9,
                                     2.51052170047207452e-8,
                                     2.75572736431102953e-7,
                                     2.75572554002064244e-6,
                                     2.48015873255477412e-5,
                                     1.98412698748206253e-4,
                                     1.38888888888837483e-3,
                                     8.33333333332613513e-3,
                                     4.16666666666666698e-2,
                                     1.6666666666666671e-1,
                                     0.5};
  static constexpr double log[] = {1.46178071534173248e-1, 1.53316117220550079e-1,
                                   1.81828924325368712e-1, 2.22222110893794962e-1,
                                   2.85714286262538376e-1, 3.99999999998988905e-1,
                                   6.66666666666666971e-1};
  static constexpr double sine[] = {2.72985931014768402e-15, -7.64384186585309354e-13,
                                    1.60589732492960281e-10, -2.50521075536931968e-8,
                                    2.7557319218661114e-6,   -1.9841269841253096e-4,
                                    8.33333333333331327e-3,  -1.66666666666666666e-1};
  static constexpr double normal_tail[] = {
      -1.01223502134415245e-3, -2.82175966329749869e-3, -1.03483990239371516e-4,
      4.0447303822770174e-3,   -6.14463268113423422e-4, -4.05545236371547876e-3,
      3.48445373864002103e-3,  2.87854419277717311e-3,  -7.31027852983082532e-3,
      2.21204927461147162e-4,  1.18657995589859612e-2,  -5.9920371766444742e-3,
      -1.89299380394007174e-2, 1.56498269051864981e-2,  3.61831115981831686e-2,
      -2.84874081946969225e-2, -9.30183339458449118e-2, 3.2506345220194326e-3,
      2.62927429842783719e-1,  5.00665229647699209e-1,  5.50619742355038036e-1,
      4.20168583250855753e-1,  2.336530309767045e-1};
};

// erf(x) / x - 1, in powers of x^2 from the highest down.
template <class T>
struct ErfSeries {
  static constexpr int kTerms = sizeof(T) == 4 ? 8 : 15;
  T coefficients[kTerms] = {};

  constexpr ErfSeries() {
    double term = 1.1283791670955126;  // 2 / sqrt(pi)
    for (int n = 0; n < kTerms; term /= -++n)
      coefficients[kTerms - 1 - n] = static_cast<T>(term / (2 * n + 1) - (n == 0));
  }
};

template <class T>
constexpr ErfSeries<T> kErfSeries;

template <class V, class = void>
constexpr bool kHasLdexp = false;
template <class V>
constexpr bool kHasLdexp<V, std::void_t<decltype(V::ldexp)>> = true;

template <class T>
struct Math {
  using V = Vec<T>;
  using C = Constants<T>;

  static TMLP_INLINE V of(double x) { return V::splat(static_cast<T>(x)); }
  static TMLP_INLINE V sign_bit(V x) { return x & of(-0.0); }
  static TMLP_INLINE V neg(V x) { return x ^ of(-0.0); }
  static TMLP_INLINE V abs(V x) { return x ^ sign_bit(x); }
  static TMLP_INLINE bool all(typename V::Mask m) { return V::bits(m) == (1u << V::lanes) - 1; }

  // To the nearest integer, for |x| under a quarter of 2^mantissa_bits: the sum has no room for a
  // fraction.
  static TMLP_INLINE V round(V x) { return x + of(C::rounder) - of(C::rounder); }

  // From 2^mantissa_bits up every number is whole, and below it the sum has no room for a fraction.
  static TMLP_INLINE V floor(V x) {
    const V limit = of(C::rounder / 1.5), size = abs(x);
    const V nearest = V::select(size < limit, size + limit - limit, size) | sign_bit(x);
    return V::select(x < nearest, nearest - of(1), nearest);
  }

  // A long one is split into its even and odd terms, so that two multiply-adds are under way at
  // once.
  template <int N>
  static TMLP_INLINE V polynomial(V x, const T (&coefficients)[N]) {
    constexpr int kSums = N > 8 ? 2 : 1;
    const V step = kSums == 2 ? x * x : x;
    V sums[kSums];
    TMLP_UNROLL
    for (int i = 0; i < N; ++i) {
      V& sum = sums[(N - 1 - i) % kSums];
      sum = i < kSums ? of(coefficients[i]) : V::fma(sum, step, of(coefficients[i]));
    }
    return kSums == 2 ? V::fma(sums[kSums - 1], x, sums[0]) : sums[0];
  }

  // x * 2^n for an integer n, in two halves so that neither leaves the exponent's range.
  static TMLP_INLINE V ldexp(V x, V n) {
    if constexpr (kHasLdexp<V>) {
      return V::ldexp(x, n);
    } else {
      const V offset = of(C::rounder + C::exponent_bias);
      const V half = V::fma(n, of(0.5), offset), rest = n - (half - offset) + offset;
      return x * half.shift_left(C::mantissa_bits) * rest.shift_left(C::mantissa_bits);
    }
  }

  // Finds n and returns p such that exp(x) = 2^n (1 + p). The fit is on |r| <= ln(2) / 2.
  static TMLP_INLINE V reduce_exp(V x, V& n) {
    x = V::min(of(C::exp_ceiling), V::max(of(C::exp_floor), x));
    n = V::fma(x, of(1.4426950408889634), of(C::rounder)) - of(C::rounder);
    const V r = V::fma(n, of(-C::ln2[1]), V::fma(n, of(-C::ln2[0]), x));
    return V::fma(r * r, polynomial(r, C::expm1), r);
  }

  // Within 2 ulp.
  static TMLP_INLINE V exp(V x) {
    V n;
    const V p = reduce_exp(x, n);
    return ldexp(p + of(1), n);
  }

  // For x up to 40. Within 2 ulp.
  static TMLP_INLINE V bounded_expm1(V x) {
    V n;
    const V p = reduce_exp(x, n), power = ldexp(of(1), n);
    return V::fma(power, p, power - of(1));
  }

  static TMLP_INLINE V expm1(V x) { return V::select(of(40) < x, exp(x), bounded_expm1(x)); }

  // Within 3 ulp.
  static TMLP_INLINE V sigmoid(V x) { return of(1) / (of(1) + exp(neg(x))); }

  // Within 4 ulp. Past 20 the result rounds to 1 in both widths.
  static TMLP_INLINE V tanh(V x) {
    const V size = V::min(of(20), abs(x)), e = bounded_expm1(size + size);
    return (e / (e + of(2))) | sign_bit(x);
  }

  // log(2^e (1 + f)), for 1 + f in [sqrt(1/2), sqrt(2)]. log(1 + f) = 2 atanh(f / (2 + f)).
  static TMLP_INLINE V reduced_log(V e, V f) {
    const V s = f / (f + of(2)), z = s * s;
    const V log_m = V::fma(s, z * polynomial(z, C::log) - f, f);
    return V::fma(e, of(C::ln2[0]), V::fma(e, of(C::ln2[1]), log_m));
  }

  // For finite x > 0. Within 2 ulp.
  static TMLP_INLINE V finite_log(V x) {
    V e = (x.shift_right(C::mantissa_bits) | of(C::rounder)) - of(C::rounder + C::exponent_bias);
    V m = (x ^ (x & of(-INFINITY))) | of(1);
    const auto large = of(1.4142135623730951) < m;
    e = V::select(large, e + of(1), e);
    m = V::select(large, m * of(0.5), m);
    return reduced_log(e, m - of(1));
  }

  static TMLP_INLINE V log(V x) {
    const V positive = V::select(x < of(INFINITY), finite_log(x), x);
    return V::select(x <= of(0), V::select(x == of(0), of(-INFINITY), of(NAN)), positive);
  }

  // The quotient restores what rounding 1 + x lost. Within 3 ulp.
  static TMLP_INLINE V log1p(V x) {
    const V u = of(1) + x, correction = (x - (u - of(1))) / u;
    return log(u) + V::select(correction == correction, correction, of(0));
  }

  // Within 4 ulp.
  static TMLP_INLINE V softplus(V x) {
    const V tail = exp(x | of(-0.0));
    const auto large = of(0.4142135623730951) < tail;
    const V f = V::select(large, V::fma(tail, of(0.5), of(-0.5)), tail);
    return V::max(of(0), x) + reduced_log(V::select(large, of(1), of(0)), f);
  }

  // The lower tail is exp(-x^2 / 2) t P(t - 5/8), with t = 4 / (4 + |x|). The absolute error is
  // under 2 ulp of 1; the relative error of the tail grows as x^2 / 2 ulp.
  static TMLP_INLINE V normal_cdf(V x) {
    const V t = of(4) / (of(4) + abs(x));
    const V lower = exp(of(-0.5) * x * x) * t * polynomial(t - of(0.625), C::normal_tail);
    return V::select(x < of(0), lower, of(1) - lower);
  }

  // Taylor's series below 3/4, and the normal tail beyond. Within 4 ulp.
  static TMLP_INLINE V erf(V x) {
    const V near = V::fma(x, polynomial(x * x, kErfSeries<T>.coefficients), x);
    const V far = V::fma(normal_cdf(abs(x) * of(-1.4142135623730951)), of(-2), of(1));
    return V::select(abs(x) < of(0.75), near, far | sign_bit(x));
  }

  // The C library's answer, lane by lane, for the rare arguments that the vector code leaves out.
  template <class F>
  static TMLP_NOINLINE V by_lane(V x, V y, F function) {
    T first[V::lanes], second[V::lanes];
    x.store(first);
    y.store(second);
    for (int i = 0; i < V::lanes; ++i) first[i] = static_cast<T>(function(first[i], second[i]));
    return V::load(first);
  }

  // sin(x + phase pi), for a phase of 0 or 1/2. The fit is on |r| <= pi / 2. Within 4 ulp.
  template <class F>
  static TMLP_INLINE V wave(V x, double phase, F exact) {
    const V turns = V::fma(x, of(0.3183098861837907), of(phase)) + of(C::rounder);
    const V n = turns - of(C::rounder) - of(phase);
    V r = x;
    TMLP_UNROLL
    for (const T part : C::pi) r = V::fma(n, of(-part), r);
    // Near a peak, 1 - 2 sin^2 of half the distance from it is exact at the peak and never over 1.
    const auto near_peak = of(1) < abs(r);
    const V t = V::select(near_peak, V::fma(abs(r), of(-0.5), of(0.7853981633974483)), r),
            z = t * t;
    const V sine = V::fma(t * z, polynomial(z, C::sine), t);
    const V peak = V::fma(sine * of(-2), sine, of(1)) | sign_bit(r);
    const V result = V::select(near_peak, peak, sine) ^ turns.shift_left(8 * sizeof(T) - 1);
    const auto in_range = abs(x) < of(C::sine_limit);
    return all(in_range) ? result : V::select(in_range, result, by_lane(x, x, exact));
  }

  static TMLP_INLINE V sin(V x) {
    return wave(x, 0, [](double a, double) { return ::sin(a); });
  }
  static TMLP_INLINE V cos(V x) {
    return wave(x, 0.5, [](double a, double) { return ::cos(a); });
  }

  // Within 8 ulp.
  static TMLP_INLINE V tan(V x) { return sin(x) / cos(x); }

  // Whole and half exponents up to 4 are products and a root, within 4 ulp. Others need more
  // precision in the logarithm than a lane holds, and go to the C library.
  static TMLP_INLINE V pow(V x, V y) {
    const V size = abs(y), whole = round(size - of(0.25));
    V product = V::select(whole == size, of(1), V::sqrt(x));
    TMLP_UNROLL
    for (int i = 1; i <= 4; ++i) product = V::select(of(i) <= whole, product * x, product);
    // Zeros, infinities and NaN have special cases, except for a whole power of zero.
    const V tiny = V::select(whole == y, of(-1), of(0));
    V usable = V::select(round(size + size) == size + size, size, of(5));
    usable = V::select(tiny < abs(product), usable, of(5));
    const auto easy = V::select(abs(product) < of(INFINITY), usable, of(5)) <= of(4);
    const V result = V::select(y < of(0), of(1) / product, product);
    if (all(easy)) return result;
    return V::select(easy, result, by_lane(x, y, [](double a, double b) { return ::pow(a, b); }));
  }
};

}  // namespace
}  // namespace tmlp
