/* What the kernels share. Only files that include calls.h know Python, and hold the GIL.
 *
 * A function that returns false has met something unusual or damaged, and the tile goes back to the
 * NumPy path, which reads it or says what is wrong. No size or offset from a store is trusted. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if PTRDIFF_MAX < INT64_MAX || \
    (defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
#error "The kernels are for 64-bit, little-endian processors."
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address, 1)
#define FORESEE(number) __builtin_prefetch((const void *)(number), 0, 2)
#else
#define INLINE static __forceinline
#define PREFETCH(address) ((void)(address))
#define FORESEE(number) ((void)(number))
#endif

/* A second copy of a function, with wider vectors, that the loader picks where they exist. It must
 * be static: GCC would export it, for any library to replace, and Clang 14 would not link it. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORIZED static __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED static
#endif

#define LEAST(a, b) ((a) < (b) ? (a) : (b))

enum { MOST_AXES = 32, MOST_MISSING = 8, LARGEST_ITEM = 16, MOST_PLANES = 255 };
enum { LINE = 64 };   /* the bytes of a cache line */
enum { STRIP = 512 }; /* the items that pass through the transform together, in the first cache */

typedef ptrdiff_t Size;

typedef struct {
    const uint8_t *at;
    Size size;
} Bytes;

INLINE Bytes after(Bytes bytes, Size skipped) {
    return (Bytes){bytes.at + skipped, bytes.size - skipped};
}

/* An unsigned number of up to four bytes. */
INLINE Size number(const uint8_t *at, size_t width) {
    uint32_t value = 0;
    memcpy(&value, at, width);
    return value;
}

/* The codec libraries' own functions. Any may be NULL. */
typedef struct {
    void *(*zstd_create)(void);
    size_t (*zstd_free)(void *);
    size_t (*zstd)(void *, void *, size_t, const void *, size_t);
    size_t (*zstd_begin)(void *);
    size_t (*zstd_next_size)(void *);
    size_t (*zstd_continue)(void *, void *, size_t, const void *, size_t);
    int (*lz4)(const void *, void *, int, int);
    int (*blosclz)(const void *, int, void *, int);
    void (*inflate_init)(void *);
    int (*inflate)(void *);
    uint32_t (*adler32)(uint32_t, const void *, uint64_t);
    uint32_t (*crc32)(uint32_t, const void *, uint64_t);
    unsigned (*crc32c)(const void *, int, unsigned);
} Libraries;

extern Libraries libraries;

/* ---- workspace.c: what a thread keeps from one tile to the next */

enum { STREAMS, BIT_PLANES, PLAIN, WALK, FETCHED, INFLATE_STATE, BUFFERS };

typedef struct {
    void *zstd;
    uint8_t *memory[BUFFERS];
    Size sizes[BUFFERS];
} Workspace;

uint8_t *reserve(Workspace *workspace, int buffer, Size size); /* it keeps no content */
void trim(Workspace *workspace, Size most);
void release(Workspace *workspace);

/* ---- values.c: loops over a row of items */

/* A `Transform`. Types are spelled as in the module struct. With no `work` type it only swaps. */
typedef struct {
    Size swapped; /* the width of the words whose bytes are reversed, or 0 */
    int packed, work, result;
    bool computes; /* whether there is a scale or an offset */
    double scale, offset, missing[MOST_MISSING];
    int missing_count;
} Rule;

void copy_items(uint8_t *to, Size to_step, const uint8_t *from, Size step, Size count, Size size);
void pick_items(uint8_t *to, const uint8_t *from, Size step, const Size *picks, Size count,
                Size size);
void interleave(uint8_t *to, const uint8_t *const *planes, Size first, Size count, Size size);
void unshuffle_bits(uint8_t *to, const uint8_t *from, Size count);
void swap_bytes(uint8_t *words, Size count, Size size);
void unpack(uint8_t *to, const uint8_t *from, Size count, const Rule *rule);

/* ---- streams.c: one compressed stream, through its library */

/* Those up to BLOSC can be a chunk's codec, and the others lie within those. */
typedef enum { RAW, ZSTD, SIZED_LZ4, ZLIB_OR_GZIP, BLOSC, BLOSCLZ, LZ4, ZLIB, GZIP } Codec;

bool unwrap(Codec *codec, Bytes *in, Size size);
bool decompress(Workspace *workspace, Codec codec, Bytes in, uint8_t *out, Size size,
                Size wanted);

/* ---- checksums.c */

typedef enum { UNCHECKED, CRC32C, FLETCHER32 } Checksum;

bool strip_checksum(Checksum kind, Bytes *bytes);

/* ---- chunk.c: from stored bytes to a window on the raw values */

/* How an array's chunks are stored. */
typedef struct {
    Codec codec;
    Checksum checksum; /* at the end */
    Size shuffled;     /* the item size of a byte shuffle before the codec, or 0 */
    Size itemsize, items;
    const uint8_t *fill;
} Format;

/* Some of a chunk's stored bytes, and where they start once they are decoded. */
typedef struct {
    Size start;
    Bytes stored;
} Block;

/* All of a chunk, or the `blocks` of a part, which come with Blosc's header if it has one. */
typedef struct {
    Bytes bytes; /* at NULL if the chunk is absent */
    const Block *blocks;
    Size block_count;
} Stored;

typedef struct {
    const Format *format;
    Workspace *workspace;
    Stored stored;
    bool interleaves; /* whether the walk wants plain items, since its rows are short */
    Size unwanted;    /* the bytes at its end that nobody will look at */

    Codec codec;
    bool framed, split, shuffles_bytes, shuffles_bits;
    Size typesize, blocksize, block_count, next_block;

    /* The window: items `first` to `stop` are at hand, plain or with a plane for each byte. */
    Size first, stop;
    bool shuffled;
    const uint8_t *planes[MOST_PLANES];
} Chunk;

enum { BLOSC_HEADER = 16 };

bool chunk_open(Chunk *chunk, Stored stored);
void chunk_end_at(Chunk *chunk, Size item);
bool next_block(Chunk *chunk, Block *block, Size *size);
Size stream_count(const Chunk *chunk, Size block_size);
bool has_bit_planes(const Chunk *chunk, Size block_size);
bool next_stream(const Chunk *chunk, Bytes *block, Bytes *stream);
bool chunk_seek(Chunk *chunk, Size item);
bool chunk_decode_into(Chunk *chunk, uint8_t *out);
bool chunk_finish(Chunk *chunk);

/* ---- staging.c: from stored bytes to the streams that a GPU decodes */

typedef struct {
    Size *at, width, count, capacity; /* the last two are numbers of rows */
} Table;

/* The tables are those of `Streams` in read/cuda/streams.py. */
typedef struct {
    Format format;
    Size input_alignment, output_alignment;
    uint8_t *room;
    Size room_size, used;
    Table streams, blocks;
} Staging;

bool stage_chunk(Staging *job, Bytes stored, Size target);

/* ---- place.c: from each chunk's window to the block */

/* A range, or an array if there is a `list`, whose entries lie `step` bytes apart. */
typedef struct {
    Size count, first, step;
    const uint8_t *list;
} Positions;

/* A `Run` of the plan, and the axis of the block that it fills. */
typedef struct {
    Size chunks, axis_count;
    const Positions *inside; /* these three have an entry for each axis */
    const Size *sizes, *strides;
    Positions target;
    Size length, stride;
} Run;

typedef struct {
    Format format;
    Rule rule;
    Run runs[MOST_AXES];
    Size run_count, chunk_count;
    uint8_t *block;
    Size result_size;
} Tile;

typedef struct Walk Walk;

/* Where in the block an uncompressed chunk of this size can be read to, if anywhere. */
typedef struct {
    uint8_t *at;
    Size size;
} Landing;

Walk *plan_walk(const Tile *tile, Workspace *workspace);
Landing landing(Walk *walk, Size number);
bool place_chunk(Walk *walk, Size number, Stored stored); /* numbered as in the runs' product */

/* ---- files.c: stored chunks that are still in local files */

typedef struct {
    Size chunks, requests, bytes;
} Tally;

typedef struct {
    Size number, offset, size; /* the last two are negative if the chunk is absent */
} Extent;

typedef struct {
    Workspace *workspace;
    int file;
    Extent *extents;
    Size count, largest, gap; /* no sound chunk is larger, and a smaller gap is read with them */
    bool advised;
} Shard;

typedef struct {
    Workspace *workspace;
    const char *paths; /* one after another */
    Size count, largest;
    char *placed;
} Files;

bool place_shard(Walk *walk, Shard shard, Tally *tally);
void place_files(Walk *walk, Files files, Tally *tally);
void read_files(Files files, uint8_t *room, Size room_size, uint8_t *places, Tally *tally);

/* ---- totals.c: the arithmetic of a fold */

enum { SUM, LEAST_OF, MOST_OF, MOMENTS };
enum { MOST_ROWS = 4 };

typedef struct {
    int kind;
    double low, high;
    int outside, masks;
} Fold;

/* A processor confuses loads and stores that are a multiple of 4 kB apart, hence the gaps. */
typedef struct {
    _Alignas(LINE) double planes[4][STRIP + 3 * LINE / sizeof(double)];
} Totals;

/* Strips of doubles, or of floats, that go to the same totals. */
typedef struct {
    const void *values[MOST_ROWS];
    const double *weights[MOST_ROWS];
    int count;
    bool single;
    enum { UNWEIGHTED, BY_ROW, BY_VALUE } weighing;
} Rows;

Size plane_count(const Fold *fold);
void clear_totals(const Fold *fold, Totals *totals, Size count);
void add_to_totals(const Fold *fold, Totals *totals, const Rows *rows, Size count);
void merge_totals(const Fold *fold, Totals *to, const Totals *from, Size skipped, Size count);

/* ---- fold.c: from an array's values to its totals */

/* An axis, and the steps along it: in bytes, and in the list of picks. */
typedef struct {
    Size length, values, weights, totals, picks;
} Dim;

/* Values of (*dims, patches, cells), weights of (*dims, listed), totals of (planes, *dims, slots).
 * A term takes a stretch of the listed positions: these cells of one patch, or else its first. */
typedef struct {
    Fold fold;
    Rule rule;
    const uint8_t *values, *weights;
    uint8_t *totals;
    const Size *picks;
    Dim dims[MOST_AXES], patches, cells, slots;
    Size dim_count, itemsize, listed_length, plane_step;
    bool weighted;
} Folding;

bool fold_term(const Folding *job, Size patch, Size slot, Size start, Size stop);
