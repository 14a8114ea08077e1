// A Transform of one value, for the kernels whose source follows this.
//
// Unpacking gives the host's bits. CuPy compiles with float32 denormals flushed, and a GPU makes
// NaNs of its own, so float32 is widened and narrowed by hand, and a NaN never meets arithmetic.
// A float32 sum or product that is computed in float64 and rounded again is correctly rounded.

typedef long long i64;
typedef unsigned long long u64;

enum { MAX_RANK = 8, MAX_MISSING = 8 };
enum { COPY, TRUTH, FILL, SIGNED, UNSIGNED, FLOAT };

// Python packs the structures that kernels take.
struct Rule {
  i64 action, source_size, target_size;
  i64 swapped;  // the size of the units whose bytes are reversed, or 0
  u64 fill[2];
  i64 single, quieting, scaled, shifted;
  double scale, offset;
  i64 missing_count;
  double missing[MAX_MISSING];
};

#define SIGN (1ull << 63)
#define INFINITE (0x7ffull << 52)
#define QUIET (1ull << 51)

__device__ __forceinline__ double as_double(u64 bits) { return __longlong_as_double(bits); }
__device__ __forceinline__ u64 as_bits(double value) { return __double_as_longlong(value); }
__device__ __forceinline__ double power_of_two(int n) { return as_double(u64(1023 + n) << 52); }
__device__ __forceinline__ bool is_nan(u64 bits) { return (bits & ~SIGN) > INFINITE; }

__device__ __forceinline__ u64 load(const char* address, int size, int swapped) {
  u64 bits = size == 1   ? *(const unsigned char*)address
             : size == 2 ? *(const unsigned short*)address
             : size == 4 ? *(const unsigned*)address
                         : *(const u64*)address;
  if (!swapped) return bits;
  u64 low = __byte_perm(unsigned(bits), 0, 0x0123), high = __byte_perm(bits >> 32, 0, 0x0123);
  return swapped == 2 ? low >> 16 : swapped == 4 ? high << 32 | low : low << 32 | high;
}

// The float64 bits of a smaller float, whose exponent and fraction have these widths.
__device__ __forceinline__ u64 widen(u64 bits, int exponent_width, int fraction_width) {
  int top = (1 << exponent_width) - 1, bias = top / 2;
  u64 sign = bits >> (exponent_width + fraction_width) << 63;
  u64 exponent = bits >> fraction_width & top, fraction = bits & ((1ull << fraction_width) - 1);
  if (!exponent) return sign | as_bits(double(fraction) * power_of_two(1 - bias - fraction_width));
  exponent = exponent == top ? 0x7ff : exponent + 1023 - bias;
  return sign | exponent << 52 | fraction << (52 - fraction_width);
}

// The bits of the nearest float32.
__device__ __forceinline__ unsigned narrow(u64 bits) {
  unsigned sign = bits >> 63 << 31;
  if (is_nan(bits)) return sign | 0x7f800000 | (bits >> 29 & 0x7fffff);
  double size = as_double(bits & ~SIGN);
  if (size < power_of_two(-126)) return sign | unsigned(rint(size * power_of_two(149)));
  return sign | __float_as_uint(float(size));
}

__device__ __forceinline__ double rounded(double value, bool single) {
  return single ? as_double(widen(narrow(as_bits(value)), 8, 23)) : value;
}

// From packed bits to those of a float64.
__device__ __forceinline__ u64 unpack(u64 bits, const Rule& rule) {
  int size = rule.source_size, spare = 64 - 8 * size;
  double value;
  if (rule.action == SIGNED) {
    i64 number = i64(bits << spare) >> spare;
    value = rule.single ? double(float(number)) : double(number);
  } else if (rule.action == UNSIGNED) {
    value = rule.single ? double(float(bits)) : double(bits);
  } else {
    bits = size == 2 ? widen(bits, 5, 10) : size == 4 ? widen(bits, 8, 23) : bits;
    if (is_nan(bits) && rule.quieting) bits |= QUIET;
    if (rule.single) bits = widen(narrow(bits), 8, 23);
    if (is_nan(bits)) return bits;
    value = as_double(bits);
  }
#pragma unroll
  for (int n = 0; n < MAX_MISSING; ++n) {
    if (n < rule.missing_count && value == rule.missing[n]) return INFINITE | QUIET;
  }
  // These two intrinsics are never fused into one multiply-add.
  if (rule.scaled) value = rounded(__dmul_rn(value, rule.scale), rule.single);
  if (rule.shifted) value = rounded(__dadd_rn(value, rule.offset), rule.single);
  return as_bits(value);
}
