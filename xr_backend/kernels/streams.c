/* One compressed stream, decoded by its library. These take no stream that codecs/ would refuse,
 * but for a large zstd frame whose only damage is to its window size, which is not needed here. */

#include <limits.h>

#include "kernels.h"

enum { LARGEST_ZSTD_BLOCK = 1 << 17, INFLATE_STATE_BYTES = 1 << 18 };
enum { LONGEST_BLOSCLZ = 1 << 23 }; /* see `_check_runs` in codecs/blosc.py */

Libraries libraries;

/* How ISA-L's `struct inflate_state` starts, in igzip_lib.h. All of it takes 87 kB. */
typedef struct {
    uint8_t *out;
    uint32_t out_left, out_done;
    const uint8_t *in;
    uint64_t bits;
    uint32_t in_left;
} InflateState;

/* Whether this is just one frame of RFC 8878. Given all of it at once, the library would also take
 * older formats, blocks that are too long, and a window that no writer chooses. */
static bool is_zstd_frame(Bytes frame, Size size) {
    enum { MAGIC = 0x2FB528, DICTIONARY = 0x03, CHECKSUM = 0x04 };
    if (frame.size < 8 || number(frame.at, 3) != MAGIC || frame.at[3] != 0xFD) return false;
    int flags = frame.at[4], single = flags >> 5 & 1; /* if so, no window size follows */
    int width = flags >> 6 ? 1 << (flags >> 6) : single; /* that of the declared size */
    int window = 10 + (frame.at[5] >> 3);                /* in bits */
    bool odd_window = window > 30 || (window < 19 && size > (Size)1 << window);
    if (flags & DICTIONARY || (!single && odd_window)) return false;
    Size at = 6 - single + width, block = 0;
    while (!(block & 1)) { /* each is a last-block bit, a type and a size */
        if (at > frame.size - 3) return false;
        block = number(frame.at + at, 3);
        if (block >> 3 > LARGEST_ZSTD_BLOCK) return false;
        at += (block & 6) == 2 ? 4 : 3 + (block >> 3);
    }
    return at + (flags & CHECKSUM) == frame.size;
}

static bool zstd(Workspace *workspace, Bytes in, uint8_t *out, Size size) {
    if (!libraries.zstd || !is_zstd_frame(in, size)) return false;
    if (!workspace->zstd && !(workspace->zstd = libraries.zstd_create())) return false;
    size_t done = libraries.zstd(workspace->zstd, out, (size_t)size, in.at, (size_t)in.size);
    return done == (size_t)size;
}

/* A deflate stream that fills what lies between a header and a trailer. */
static bool inflate(Workspace *workspace, Bytes in, Size header, Size trailer, uint8_t *out,
                    Size size) {
    InflateState *state = (void *)reserve(workspace, INFLATE_STATE, INFLATE_STATE_BYTES);
    if (!libraries.inflate || !state) return false;
    libraries.inflate_init(state);
    state->in = in.at + header;
    state->in_left = (uint32_t)(in.size - header);
    state->out = out;
    state->out_left = (uint32_t)size;
    return !libraries.inflate(state) && !state->out_left && state->in_left == trailer;
}

/* RFC 1950, with no dictionary. */
static bool zlib(Workspace *workspace, Bytes in, uint8_t *out, Size size) {
    if (in.size < 6 || (in.at[0] & 0x8F) != 8 || in.at[1] & 0x20 ||
        (256 * in.at[0] + in.at[1]) % 31 || !inflate(workspace, in, 2, 4, out, size))
        return false;
    uint32_t sum = libraries.adler32(1, out, (uint64_t)size);
    swap_bytes((uint8_t *)&sum, 1, 4);
    return sum == number(in.at + in.size - 4, 4);
}

/* RFC 1952: one member, with none of the optional fields. */
static bool gzip(Workspace *workspace, Bytes in, uint8_t *out, Size size) {
    return in.size >= 18 && number(in.at, 4) == 0x00088B1F &&
           number(in.at + in.size - 4, 4) == size && inflate(workspace, in, 10, 8, out, size) &&
           libraries.crc32(0, out, (uint64_t)size) == number(in.at + in.size - 8, 4);
}

/* Writes exactly `size` bytes. */
bool decompress(Workspace *workspace, Codec codec, Bytes in, uint8_t *out, Size size) {
    if (codec == ZSTD) return zstd(workspace, in, out, size);
    if (in.size > INT_MAX || size > INT_MAX) return false;
    switch (codec) {
    case SIZED_LZ4:
        return in.size >= 4 && number(in.at, 4) == size &&
               decompress(workspace, LZ4, after(in, 4), out, size);
    case LZ4:
        return libraries.lz4 && libraries.lz4(in.at, out, (int)in.size, (int)size) == size;
    case BLOSCLZ:
        return libraries.blosclz && in.size < LONGEST_BLOSCLZ &&
               libraries.blosclz(in.at, (int)in.size, out, (int)size) == size;
    case ZLIB_OR_GZIP:
        return (in.size && in.at[0] == 0x1F ? gzip : zlib)(workspace, in, out, size);
    case ZLIB:
        return zlib(workspace, in, out, size);
    default:
        return false;
    }
}

/* Drops the CRC32C at the end, which must be right. */
bool strip_checksum(Bytes *bytes) {
    Size size = bytes->size -= 4;
    return libraries.crc32c && size >= 0 && size <= INT_MAX &&
           ~libraries.crc32c(bytes->at, (int)size, ~0u) == number(bytes->at + size, 4);
}
