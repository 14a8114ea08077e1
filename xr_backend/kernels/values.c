/* Loops over a row of items, written for the compiler to vectorize. Nothing need be aligned. */

#include "kernels.h"

/* Calls `loop` with a size that the compiler knows, for the usual ones. */
#define BY_SIZE(loop, size, ...)         \
    switch (size) {                      \
    case 1: loop(__VA_ARGS__, 1); break; \
    case 2: loop(__VA_ARGS__, 2); break; \
    case 4: loop(__VA_ARGS__, 4); break; \
    case 8: loop(__VA_ARGS__, 8); break; \
    default: loop(__VA_ARGS__, size);    \
    }

INLINE void copy_loop(uint8_t *to, Size to_step, const uint8_t *from, Size step, Size count,
                      Size size) {
    for (Size n = 0; n < count; n++) memcpy(to + n * to_step, from + n * step, (size_t)size);
}

INLINE void repeat_loop(uint8_t *restrict to, const uint8_t *restrict from, Size count, Size size) {
    copy_loop(to, size, from, 0, count, size);
}

void copy_items(uint8_t *to, Size to_step, const uint8_t *from, Size step, Size count, Size size) {
    if (to_step == size && step == size)
        memcpy(to, from, (size_t)(count * size));
    else if (to_step == size && !step)
        BY_SIZE(repeat_loop, size, to, from, count)
    else
        BY_SIZE(copy_loop, size, to, to_step, from, step, count)
}

INLINE void pick_loop(uint8_t *to, const uint8_t *from, Size step, const Size *picks, Size count,
                      Size size) {
    for (Size n = 0; n < count; n++) memcpy(to + n * size, from + picks[n] * step, (size_t)size);
}

void pick_items(uint8_t *to, const uint8_t *from, Size step, const Size *picks, Size count,
                Size size) {
    BY_SIZE(pick_loop, size, to, from, step, picks, count)
}

enum { LANES = 32 };

INLINE void interleave_some(uint8_t *restrict to, const uint8_t *const *restrict planes, Size first,
                            Size count, Size size) {
    for (Size n = 0; n < count; n++)
        for (Size byte = 0; byte < size; byte++) to[n * size + byte] = planes[byte][first + n];
}

INLINE void interleave_loop(uint8_t *to, const uint8_t *const *planes, Size first, Size count,
                            Size size) {
    if (count < LANES) {
        interleave_some(to, planes, first, count, size);
        return;
    }
    for (Size n = 0; n < count; n += LANES) {
        Size at = LEAST(n, count - LANES); /* the last vector overlaps the one before it */
        interleave_some(to + at * size, planes, first + at, LANES, size);
    }
}

VECTORIZED void interleave_fast(uint8_t *to, const uint8_t *const *planes, Size first, Size count,
                                Size size) {
    BY_SIZE(interleave_loop, size, to, planes, first, count)
}

/* Undoes a byte shuffle, for `count` items from `first`. */
void interleave(uint8_t *to, const uint8_t *const *planes, Size first, Size count, Size size) {
    interleave_fast(to, planes, first, count, size);
}

INLINE void exchange(uint64_t *word, int distance, uint64_t mask) {
    uint64_t differing = (*word ^ (*word >> distance)) & mask;
    *word ^= differing ^ (differing << distance);
}

VECTORIZED void unshuffle_bits_fast(uint8_t *to, const uint8_t *from, Size count) {
    const uint8_t *rows[8];
    Size words = count / 8;
    for (int bit = 0; bit < 8; bit++) rows[bit] = from + bit * words;
    for (Size first = 0; first < words; first += 1024) {
        Size some = LEAST(1024, words - first);
        uint8_t *strip = to + 8 * first;
        interleave_loop(strip, rows, first, some, 8);
        for (Size n = 0; n < some; n++) { /* each word is a square of bits, to be transposed */
            uint64_t word;
            memcpy(&word, strip + 8 * n, 8);
            exchange(&word, 7, 0x00AA00AA00AA00AA);
            exchange(&word, 14, 0x0000CCCC0000CCCC);
            exchange(&word, 28, 0x00000000F0F0F0F0);
            memcpy(strip + 8 * n, &word, 8);
        }
    }
}

/* Makes `count` bytes, a multiple of 8, from 8 rows that each hold one bit of every byte. */
void unshuffle_bits(uint8_t *to, const uint8_t *from, Size count) {
    unshuffle_bits_fast(to, from, count);
}

INLINE void swap_loop(uint8_t *words, Size count, Size size) {
    for (Size n = 0; n < count; n++) {
        for (Size low = 0; low < size / 2; low++) {
            uint8_t *word = words + n * size, kept = word[low];
            word[low] = word[size - 1 - low];
            word[size - 1 - low] = kept;
        }
    }
}

VECTORIZED void swap_bytes_fast(uint8_t *words, Size count, Size size) {
    BY_SIZE(swap_loop, size, words, count)
}

void swap_bytes(uint8_t *words, Size count, Size size) {
    swap_bytes_fast(words, count, size);
}

/* Sets each item to an `expression` of its value, which is `cast` to the work type, or to NaN. */
#define EACH_ITEM(Packed, Work, expression)                              \
    for (Size n = 0; n < count; n++) {                                   \
        Packed packed;                                                   \
        memcpy(&packed, from + n * (Size)sizeof(Packed), sizeof packed); \
        Work cast = (Work)packed, value = expression;                    \
        value = cast == missing ? nan : value;                           \
        memcpy(to + n * (Size)sizeof(Work), &value, sizeof value);       \
    }

/* Each step rounds by itself, as in NumPy: the build forbids fused multiply-add. Times 1 and plus
 * -0 change nothing but a signalling NaN, which NumPy too keeps only if there is neither step. */
#define UNPACK(Packed, Work, nan_bits)                                                     \
    VECTORIZED void Packed##_to_##Work(uint8_t *restrict to, const uint8_t *restrict from, \
                                       Size count, const Rule *rule) {                     \
        const Work scale = (Work)rule->scale, offset = (Work)rule->offset;                 \
        Work nan, missing;                                                                 \
        memcpy(&nan, &nan_bits, sizeof nan);                                               \
        missing = rule->missing_count ? (Work)rule->missing[0] : nan;                      \
        if (rule->computes) {                                                              \
            EACH_ITEM(Packed, Work, cast * scale + offset)                                 \
        } else {                                                                           \
            EACH_ITEM(Packed, Work, cast)                                                  \
        }                                                                                  \
        for (int other = 1; other < rule->missing_count; other++) {                        \
            missing = (Work)rule->missing[other];                                          \
            EACH_ITEM(Packed, Work, Work##_at(to + n * (Size)sizeof(Work)))                \
        }                                                                                  \
    }

INLINE float float_at(const uint8_t *at) {
    float value;
    return memcpy(&value, at, sizeof value), value;
}

INLINE double double_at(const uint8_t *at) {
    double value;
    return memcpy(&value, at, sizeof value), value;
}

#define EACH_TYPE(use)                                                                        \
    use('b', int8_t) use('B', uint8_t) use('h', int16_t) use('H', uint16_t) use('i', int32_t) \
    use('I', uint32_t) use('q', int64_t) use('Q', uint64_t) use('f', float) use('d', double)

static const uint32_t SINGLE_NAN = 0x7FC00000; /* NumPy's */
static const uint64_t DOUBLE_NAN = 0x7FF8000000000000;

#define DEFINE(letter, Packed) UNPACK(Packed, float, SINGLE_NAN) UNPACK(Packed, double, DOUBLE_NAN)
EACH_TYPE(DEFINE)

/* From the rule's packed type to its work type. */
void unpack(uint8_t *to, const uint8_t *from, Size count, const Rule *rule) {
#define CHOOSE(letter, Packed)                                                               \
    case letter:                                                                             \
        (rule->work == 'f' ? Packed##_to_float : Packed##_to_double)(to, from, count, rule); \
        break;
    switch (rule->packed) { EACH_TYPE(CHOOSE) }
}
