/* The checksums that follow a chunk's stored bytes. */

#include <limits.h>

#include "kernels.h"

/* The same number modulo 65535, which is 0 only if it was. */
static uint64_t folded(uint64_t sum) {
    return sum ? (sum - 1) % 65535 + 1 : 0;
}

/* As HDF5 has it: of big-endian words, the last of which may lack its low byte. */
VECTORIZED uint32_t fletcher32(const uint8_t *at, Size size) {
    enum { WORDS = 256 }; /* whose weighted sum fits 32 bits */
    uint64_t first = 0, second = 0;
    while (size > 1) {
        uint32_t count = (uint32_t)LEAST(size / 2, WORDS), sum = 0, weighted = 0;
        for (Size n = 0; n < (Size)count; n++) {
            uint32_t word = (uint32_t)at[2 * n] << 8 | at[2 * n + 1];
            sum += word;
            weighted += (count - (uint32_t)n) * word;
        }
        second = folded(second + count * first + weighted);
        first = folded(first + sum);
        at += 2 * count, size -= 2 * count;
    }
    if (size) first += (uint32_t)*at << 8, second += first;
    return (uint32_t)(folded(second) << 16 | folded(first));
}

/* Drops the checksum, which must be right. */
bool strip_checksum(Checksum kind, Bytes *bytes) {
    Size size = bytes->size -= 4;
    if (size < 0 || size > INT_MAX) return false;
    Size stored = number(bytes->at + size, 4);
    if (kind == FLETCHER32) return fletcher32(bytes->at, size) == stored;
    return libraries.crc32c && ~libraries.crc32c(bytes->at, (int)size, ~0u) == stored;
}
