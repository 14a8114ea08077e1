/* One compressed stream, decoded by its library. These take no stream that codecs/ would refuse,
 * but for a large zstd frame whose only damage is to what is not needed here: its window size, or
 * blocks after the wanted ones. */

#include <limits.h>

#include "kernels.h"

enum { LARGEST_ZSTD_BLOCK = 1 << 17, ZSTD_STRIDE = 1 << 13, ZSTD_CHECKSUM = 0x04 };
enum { INFLATE_STATE_BYTES = 1 << 18 };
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
    enum { MAGIC = 0x2FB528, DICTIONARY = 0x03, RESERVED = 0x08 };
    if (frame.size < 8 || number(frame.at, 3) != MAGIC || frame.at[3] != 0xFD) return false;
    int flags = frame.at[4], single = flags >> 5 & 1; /* if so, no window size follows */
    int width = flags >> 6 ? 1 << (flags >> 6) : single; /* that of the declared size */
    int window = 10 + (frame.at[5] >> 3);                /* in bits */
    bool odd_window = window > 30 || (window < 19 && size > (Size)1 << window);
    Size at = 6 - single + width, block = 0;
    if (flags & (DICTIONARY | RESERVED) || (!single && odd_window) || at > frame.size) return false;
    uint64_t declared = 0;
    memcpy(&declared, frame.at + at - width, (size_t)width);
    if (width && declared + (width == 2 ? 256 : 0) != (uint64_t)size) return false;
    while (!(block & 1)) { /* each is a last-block bit, a type and a size */
        if (at > frame.size - 3) return false;
        block = number(frame.at + at, 3);
        if ((block & 6) == 6 || block >> 3 > LARGEST_ZSTD_BLOCK) return false;
        at += (block & 6) == 2 ? 4 : 3 + (block >> 3);
    }
    return at + (flags & ZSTD_CHECKSUM) == frame.size;
}

/* RFC 1950, with no dictionary. */
static bool is_zlib(Bytes in) {
    return in.size > 6 && (in.at[0] & 0x8F) == 8 && !(in.at[1] & 0x20) &&
           (256 * in.at[0] + in.at[1]) % 31 == 0;
}

/* RFC 1952: one member, with none of the optional fields. */
static bool is_gzip(Bytes in, Size size) {
    return in.size > 18 && number(in.at, 4) == 0x00088B1F && number(in.at + in.size - 4, 4) == size;
}

/* Checks what surrounds a stream that is to decode to `size` bytes, and tells which codec it has.
 * LZ4 loses its size. zlib is left as bare deflate, which its Adler-32 follows. */
bool unwrap(Codec *codec, Bytes *in, Size size) {
    if (*codec == ZLIB_OR_GZIP) *codec = in->size && in->at[0] == 0x1F ? GZIP : ZLIB;
    switch (*codec) {
    case RAW:
        return in->size == size;
    case ZSTD:
        return is_zstd_frame(*in, size);
    case SIZED_LZ4:
        if (in->size < 4 || number(in->at, 4) != size) return false;
        *codec = LZ4;
        *in = after(*in, 4);
        return true;
    case ZLIB:
        if (!is_zlib(*in)) return false;
        *in = (Bytes){in->at + 2, in->size - 6};
        return true;
    case GZIP:
        return is_gzip(*in, size);
    default:
        return true;
    }
}

/* Decodes block after block, until the `wanted` bytes are there.
 *
 * Without a checksum, much damage shows only in that a block decodes to a wrong size. Writers end
 * blocks at multiples of ZSTD_STRIDE, so this stops at no other place. It then misses only a size
 * that is wrong by such a multiple. */
static bool zstd_start(void *context, Bytes in, uint8_t *out, Size size, Size wanted) {
    size_t done = 0;
    if (libraries.zstd_begin(context)) return false;
    while (done < (size_t)wanted || done % ZSTD_STRIDE) {
        size_t next = libraries.zstd_next_size(context), left = (size_t)size - done;
        if (!next || next > (size_t)in.size) return !next && !left;
        size_t made = libraries.zstd_continue(context, out + done, left, in.at, next);
        if (made > left) return false; /* an error's code */
        done += made;
        in = after(in, (Size)next);
    }
    return true;
}

static bool zstd(Workspace *workspace, Bytes in, uint8_t *out, Size size, Size wanted) {
    if (!libraries.zstd) return false;
    if (!workspace->zstd && !(workspace->zstd = libraries.zstd_create())) return false;
    if (size > LARGEST_ZSTD_BLOCK && size - wanted >= ZSTD_STRIDE && !(in.at[4] & ZSTD_CHECKSUM))
        return zstd_start(workspace->zstd, in, out, size, wanted);
    size_t done = libraries.zstd(workspace->zstd, out, (size_t)size, in.at, (size_t)in.size);
    return done == (size_t)size;
}

/* A deflate stream that fills `in`, which a trailer of so many bytes follows. */
static bool inflate(Workspace *workspace, Bytes in, Size trailer, uint8_t *out, Size size) {
    InflateState *state = (void *)reserve(workspace, INFLATE_STATE, INFLATE_STATE_BYTES);
    if (!libraries.inflate || !state) return false;
    libraries.inflate_init(state);
    state->in = in.at;
    state->in_left = (uint32_t)(in.size + trailer);
    state->out = out;
    state->out_left = (uint32_t)size;
    return !libraries.inflate(state) && !state->out_left && state->in_left == trailer;
}

static bool zlib(Workspace *workspace, Bytes in, uint8_t *out, Size size) {
    if (!inflate(workspace, in, 4, out, size)) return false;
    uint32_t sum = libraries.adler32(1, out, (uint64_t)size);
    swap_bytes((uint8_t *)&sum, 1, 4);
    return sum == number(in.at + in.size, 4);
}

static bool gzip(Workspace *workspace, Bytes in, uint8_t *out, Size size) {
    return inflate(workspace, (Bytes){in.at + 10, in.size - 18}, 8, out, size) &&
           libraries.crc32(0, out, (uint64_t)size) == number(in.at + in.size - 8, 4);
}

/* Writes at most `size` bytes, and at least the first `wanted`. */
bool decompress(Workspace *workspace, Codec codec, Bytes in, uint8_t *out, Size size,
                Size wanted) {
    if (!unwrap(&codec, &in, size)) return false;
    if (codec == ZSTD) return zstd(workspace, in, out, size, wanted);
    if (in.size > INT_MAX || size > INT_MAX) return false;
    switch (codec) {
    case LZ4:
        return libraries.lz4 && libraries.lz4(in.at, out, (int)in.size, (int)size) == size;
    case BLOSCLZ:
        return libraries.blosclz && in.size < LONGEST_BLOSCLZ &&
               libraries.blosclz(in.at, (int)in.size, out, (int)size) == size;
    case ZLIB:
        return zlib(workspace, in, out, size);
    case GZIP:
        return gzip(workspace, in, out, size);
    default:
        return false;
    }
}
