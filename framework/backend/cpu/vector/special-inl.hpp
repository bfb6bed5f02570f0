// erfinv, lgamma and its derivatives on Packs, for every target. The first two are within 8 ULP.
// A lane's result never depends on its neighbours. Compiled once per target.

#if defined(EMBER_SPECIAL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_SPECIAL_INL
#undef EMBER_SPECIAL_INL
#else
#define EMBER_SPECIAL_INL
#endif

#include <numbers>

#include "framework/backend/cpu/vector/math-inl.hpp"
#include "framework/backend/formulas/polygamma.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace math {

// erfinv(x) / x is a smooth function of w = -log(1 - x^2), and in the tails of its root (Giles,
// 2010).

/// Fits it as a function of w - 2.5, for w in [0, 5].
template <class T>
HWY_INLINE Pack<T> erfinv_centre(Pack<T> w) {
  if constexpr (std::same_as<T, float>) {
    return polynomial(w - 2.5, 1.50140941F, 0.24664028F, -0.00417738687F, -0.00125274179F,
                      0.000218344489F, -4.96336361e-06F, -3.46271418e-06F, 4.66172423e-07F,
                      2.32332944e-08F, -8.79111628e-09F);
  } else {
    return polynomial(w - 2.5, 1.501409351110792, 0.24664027674416708, -0.004177317724382953,
                      -0.0012527079078118743, 0.0002182502643397078, -4.996079595932386e-06,
                      -3.4166195855762e-06, 4.787252138911004e-07, 1.3416789554859082e-08,
                      -1.0861164895947786e-08, 9.073143397226368e-10, 1.196048683693258e-10,
                      -3.110779811117804e-11, 9.122626702774972e-13, 5.371416324599799e-13,
                      -7.627122713988657e-14, -3.1721239049958187e-15, 1.9151129708178116e-15,
                      -1.0175404906077365e-16, -2.813714776495377e-17, 2.550151668001099e-18,
                      2.100026484736863e-19);
  }
}

/// Fits it as a function of root - 3 up to a root of 4, where floats end, and of root - 5 beyond.
template <class T>
HWY_INLINE Pack<T> erfinv_tail(Pack<T> root) {
  if constexpr (std::same_as<T, float>) {
    return polynomial(root - 3, 2.83297682F, 1.00167525F, 0.0094453916F, -0.00764257926F,
                      0.00568672828F, -0.00356847188F, 0.00147890218F, -0.000116604191F,
                      -0.000283809844F, 0.000157840186F, -2.56260955e-05F);
  } else {
    const Pack<T> near = polynomial(
        root - 3, 2.8329767987282706, 1.0016752766933985, 0.009445522011964401,
        -0.007643805569919766, 0.005685182419238603, -0.003558794020482538, 0.001483737316795128,
        -0.00014889803245318316, -0.0002831241515301228, 0.0002055159764246008,
        -4.646189517245406e-05, -2.2869805176665566e-05, 2.193918756474787e-05,
        -5.958722643999588e-06, -1.660727578499777e-06, 2.0232497830069273e-06,
        -6.373451268983079e-07, -1.0966914032781e-07, 1.6912314139197504e-07,
        -4.265691022167548e-08, -9.644726287554227e-09, 4.9458335823607945e-09);
    const Pack<T> far = polynomial(
        root - 5, 4.849906401408584, 1.0103004648645453, -0.00013871931838078702,
        -0.00021503011982636997, 7.599527811290596e-05, -1.968177072082792e-05,
        4.5260523695121314e-06, -9.930292688461255e-07, 2.2905358181204355e-07,
        -6.75565013819042e-08, 2.901654809503046e-08, -1.5254688281058757e-08, 7.82483198083561e-09,
        -3.471506424428653e-09, 1.3128020674925297e-09, -4.3759265381494515e-10,
        7.117526724785931e-11, 4.290520552259716e-11, -2.0725787537295775e-11);
    return select(root < 4, near, far);
  }
}

/// Fits lgamma(u + 2) / (u (u + 1)) for u in [-1, 1]. Taking out both zeros keeps the precision
/// near them.
template <class T>
HWY_INLINE Pack<T> lgamma_without_zeros(Pack<T> u) {
  if constexpr (std::same_as<T, float>) {
    return polynomial(u, 0.422784328F, -0.10031727F, 0.0329649486F, -0.0123849772F, 0.00499948254F,
                      -0.00210204907F, 0.000910496688F, -0.000425601262F, 0.000195819652F,
                      -5.23887284e-05F, 2.0230882e-05F, -3.87456057e-05F, 1.93149208e-05F);
  } else {
    return polynomial(u, 0.42278433509846713, -0.1003173016743539, 0.03296500062115698,
                      -0.012384192193374445, 0.004998641164622887, -0.002108130833825878,
                      0.0009153769241327844, -0.00040570739999331283, 0.00018255261431479716,
                      -8.309509943186688e-05, 3.816908400018886e-05, -1.7661858502983498e-05,
                      8.221201910745447e-06, -3.8465024639188585e-06, 1.8114864099518815e-06,
                      -8.555130233895576e-07, 3.9570161692916795e-07, -1.8607371057732425e-07,
                      1.044695564110593e-07, -5.211286259602711e-08, 5.6636589879765914e-09,
                      -7.213125664783394e-10, 1.6342471684917088e-08, -8.988728828708904e-09,
                      -4.3642130225738486e-09, 2.4816035741215227e-09, 1.5826462887481214e-09,
                      -8.207994137554122e-10);
  }
}

/// What Stirling's series adds to `(x - 1/2) (log x - 1)`, for x of at least 8.
template <class T>
HWY_INLINE Pack<T> stirling_rest(Pack<T> x) {
  const Pack<T> r = 1 / x;
  Pack<T> series;
  if constexpr (std::same_as<T, float>) {
    series = polynomial(r * r, 1.0F / 12, -1.0F / 360, 1.0F / 1260);
  } else {
    series = polynomial(r * r, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188,
                        -691.0 / 360360, 1.0 / 156, -3617.0 / 122400);
  }
  return mul_add(series, r, 0.4189385332046727);
}

/// `std::lgamma` writes the sign to a global, which threads would race for.
template <class T>
T scalar_lgamma(T x) {
  int sign = 0;
  return static_cast<T>(::lgamma_r(x, &sign));
}

/// Below 8, the recurrence moves x into [1, 3).
template <class T>
HWY_INLINE Pack<T> lgamma_of_positive(Pack<T> x) {
  Pack<T> moved = x;
  Pack<T> product = 1;
  for (int step = 0; step < 5; ++step) {
    const Mask<T> is_above = moved >= 3;
    moved = select(is_above, moved - 1, moved);
    product = select(is_above, product * moved, product);
  }
  const Mask<T> is_small = x < 1;
  const Mask<T> is_large = x >= 8;
  const Pack<T> logarithm = log(select(is_small || is_large, x, product));
  const Pack<T> past_one = select(is_small, x, moved - 1);
  const Pack<T> u = past_one - 1;
  const Pack<T> near =
      mul_add(u * past_one, lgamma_without_zeros(u), select(is_small, -logarithm, logarithm));
  const Pack<T> far = mul_add(x - 0.5, logarithm - 1, stirling_rest(x));
  return select(is_large, far, near);
}

/// `pi x`, less its whole half turns.
template <class T>
HWY_INLINE Pack<T> reflection_angle(Pack<T> x) {
  return std::numbers::pi * (x - round(x));
}

template <class T>
HWY_NOINLINE Pack<T> lgamma_of_negative(Pack<T> x) {
  return log(std::numbers::pi / abs(sin(reflection_angle(x)))) - lgamma_of_positive(1 - x);
}

// For digamma and trigamma, a reflection and a recurrence move x up to 10, where the asymptotic
// series have all their digits.

template <class T>
HWY_NOINLINE Pack<T> wide_digamma(Pack<T> x) {
  Pack<T> moved = select(x < 0, 1 - x, x);
  Pack<T> numerator = 0;  // of the reciprocals that the recurrence passes, as one fraction
  Pack<T> denominator = 1;
  for (int step = 0; step < 10; ++step) {
    const Mask<T> is_below = moved < 10;
    numerator = select(is_below, mul_add(numerator, moved, denominator), numerator);
    denominator = select(is_below, denominator * moved, denominator);
    moved = select(is_below, moved + 1, moved);
  }
  const Pack<T> r = 1 / moved;
  const Pack<T> series = polynomial(r * r, 1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132,
                                    -691.0 / 32760, 1.0 / 12, -3617.0 / 8160);
  const Pack<T> result = log(moved) - r * mul_add(r, series, 0.5) - numerator / denominator;
  if (!any(x < 0)) return result;
  const Pack<T> angle = reflection_angle(x);
  const Pack<T> reflected = result - std::numbers::pi * cos(angle) / sin(angle);
  return select(x < 0, select(angle == 0, nan<T>, reflected), result);
}

template <class T>
HWY_NOINLINE Pack<T> wide_trigamma(Pack<T> x) {
  Pack<T> moved = select(x < 0, 1 - x, x);
  Pack<T> passed = 0;
  for (int step = 0; step < 10; ++step) {
    const Mask<T> is_below = moved < 10;
    passed = select(is_below, passed + 1 / (moved * moved), passed);
    moved = select(is_below, moved + 1, moved);
  }
  const Pack<T> r = 1 / moved;
  const Pack<T> series = polynomial(r * r, 1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66,
                                    -691.0 / 2730, 7.0 / 6, -3617.0 / 510);
  const Pack<T> result = passed + r * mul_add(r, mul_add(r, series, 0.5), 1);
  if (!any(x < 0)) return result;
  const Pack<T> pole = std::numbers::pi / sin(reflection_angle(x));
  return select(x < 0, pole * pole - result, result);
}

/// A function of doubles, for either type: floats then keep their precision near its zeros.
template <Pack<double> (*function)(Pack<double>), class T>
HWY_INLINE Pack<T> in_double(Pack<T> x) {
  constexpr std::int64_t count = Pack<T>::lanes;
  HWY_ALIGN T lanes[count];
  HWY_ALIGN double wide[count];
  store(x, lanes);
  for (std::int64_t i = 0; i < count; ++i) wide[i] = lanes[i];
  for (std::int64_t i = 0; i < count; i += Pack<double>::lanes)
    store(function(load(wide + i)), wide + i);
  for (std::int64_t i = 0; i < count; ++i) lanes[i] = static_cast<T>(wide[i]);
  return load(lanes);
}

}  // namespace math

template <class T>
HWY_INLINE Pack<T> erfinv(Pack<T> x) {
  const Pack<T> w = -log((1 - x) * (1 + x));
  Pack<T> ratio = math::erfinv_centre(w);
  if (const Mask<T> in_tail = w >= 5; any(in_tail))
    ratio = select(in_tail, select(isinf(w), w, math::erfinv_tail(sqrt(abs(w)))), ratio);
  return x * ratio;
}

/// Left of 0, floats reflect in double. Doubles would lose digits near the zeros there, so the C
/// library takes them.
template <class T>
HWY_INLINE Pack<T> lgamma(Pack<T> x) {
  Pack<T> result = math::lgamma_of_positive(x);
  const Mask<T> reflects = x < 0 && !isinf(x);
  Mask<T> is_rare = !(x > 0);
  if (std::same_as<T, float> && any(reflects)) {
    result = select(reflects, math::in_double<math::lgamma_of_negative<double>>(x), result);
    is_rare = is_rare && !reflects;
  }
  return math::with_scalar_fallback(
      is_rare, result, [](T lane) { return math::scalar_lgamma(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> digamma(Pack<T> x) {
  return math::in_double<math::wide_digamma<double>>(x);
}

/// Orders above 1 take one lane at a time.
template <class T>
HWY_INLINE Pack<T> polygamma(Pack<T> x, Pack<T> order) {
  const Pack<T> first = any(order == 1) ? math::in_double<math::wide_trigamma<double>>(x) : x;
  return math::with_scalar_fallback(
      order != 1 || isinf(x), first,
      [](T lane, T n) { return static_cast<T>(special::polygamma<double>(lane, n)); }, x, order);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
