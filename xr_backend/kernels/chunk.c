/* Decoding one chunk, a block at a time, so that each is used while it is in cache.
 *
 * A chunk that is not Blosc's is one block. Every block that is given is decoded, wanted or not, so
 * that damage is found wherever the NumPy path would find it. Only zstd may leave its end out. */

#include <limits.h>

#include "kernels.h"

enum { SHUFFLED = 0x01, UNCOMPRESSED = 0x02, BIT_SHUFFLED = 0x04, RESERVED = 0x08 };
enum { UNSPLIT = 0x10, LARGEST_BLOSC_BLOCK = (INT_MAX - 4 * 255) / 3 };

static bool open_blosc(Chunk *chunk, Size size) {
    Bytes *frame = &chunk->stored.bytes;
    if (frame->size < BLOSC_HEADER) return false;
    const uint8_t *header = frame->at;
    int version = header[0], codec_version = header[1], flags = header[2];
    Size typesize = header[3], declared = number(header + 4, 4);
    Size blocksize = number(header + 8, 4), stored = number(header + 12, 4);
    if (version != 2 || flags & RESERVED || declared != size || !typesize) return false;
    if (!blocksize || blocksize > LEAST(size, LARGEST_BLOSC_BLOCK)) return false;
    if (stored > INT_MAX || size > INT_MAX - BLOSC_HEADER) return false;
    if (!chunk->stored.blocks) {
        if (stored < BLOSC_HEADER || stored > frame->size) return false;
        frame->size = stored;
    }
    if (flags & UNCOMPRESSED) {
        *frame = after(*frame, BLOSC_HEADER);
        chunk->codec = RAW;
        return stored == BLOSC_HEADER + size;
    }

    static const Codec codecs[8] = {BLOSCLZ, LZ4, RAW, ZLIB, ZSTD, RAW, RAW, RAW};
    chunk->codec = codecs[flags >> 5];
    chunk->framed = true;
    chunk->typesize = typesize;
    chunk->blocksize = blocksize;
    chunk->split = !(flags & UNSPLIT) && typesize <= 16 && blocksize >= 128 * typesize;
    chunk->shuffles_bytes = flags & SHUFFLED && typesize > 1;
    chunk->shuffles_bits = flags & BIT_SHUFFLED && !chunk->shuffles_bytes;
    Size count = (size - 1) / blocksize + 1;
    if (!chunk->stored.blocks) chunk->block_count = count;
    return chunk->codec != RAW && codec_version == 1 && count <= (stored - BLOSC_HEADER) / 4 &&
           !(chunk->split && blocksize % typesize);
}

bool chunk_open(Chunk *chunk, Stored stored) {
    const Format *format = chunk->format;
    Size size = format->items * format->itemsize;
    if (format->checksum && (stored.blocks || !strip_checksum(format->checksum, &stored.bytes)))
        return false;
    chunk->stored = stored;
    chunk->codec = format->codec;
    chunk->framed = chunk->split = chunk->shuffles_bits = chunk->shuffled = false;
    chunk->shuffles_bytes = format->shuffled > 1;
    chunk->typesize = chunk->shuffles_bytes ? format->shuffled : 1;
    chunk->blocksize = size;
    chunk->block_count = stored.blocks ? stored.block_count : 1;
    chunk->next_block = chunk->first = chunk->stop = chunk->unwanted = 0;
    if (format->codec == BLOSC) return !format->shuffled && open_blosc(chunk, size);
    return !stored.blocks || (format->codec == RAW && !format->shuffled);
}

/* Says that no item after this one will be looked at. */
void chunk_end_at(Chunk *chunk, Size item) {
    const Format *format = chunk->format;
    if (format->codec == ZSTD && !format->shuffled)
        chunk->unwanted = (format->items - 1 - item) * format->itemsize;
}

/* The next block and its decoded size. Its stored bytes may run on past its end. */
bool next_block(Chunk *chunk, Block *block, Size *size) {
    Size n = chunk->next_block++, total = chunk->format->items * chunk->format->itemsize;
    Bytes frame = chunk->stored.bytes;
    if (n >= chunk->block_count) return false;
    if (chunk->stored.blocks) {
        *block = chunk->stored.blocks[n];
    } else if (chunk->framed) {
        Size offset = number(frame.at + BLOSC_HEADER + 4 * n, 4);
        if (offset > frame.size) return false;
        *block = (Block){n * chunk->blocksize, after(frame, offset)};
    } else {
        *block = (Block){0, frame};
    }
    if (block->start < 0 || block->start >= total) return false;
    *size = LEAST(chunk->blocksize, total - block->start);
    if (chunk->stored.blocks && !chunk->framed) *size = LEAST(*size, block->stored.size);
    return true;
}

Size stream_count(const Chunk *chunk, Size block_size) {
    return chunk->split && block_size == chunk->blocksize ? chunk->typesize : 1;
}

/* Blosc leaves a block as it is unless its items fill whole bytes of each plane. */
bool has_bit_planes(const Chunk *chunk, Size block_size) {
    Size items = block_size / chunk->typesize;
    return chunk->shuffles_bits && items && items % 8 == 0;
}

/* Takes a stream off the front of a block's stored bytes. */
bool next_stream(const Chunk *chunk, Bytes *block, Bytes *stream) {
    *stream = *block;
    if (chunk->framed) {
        if (block->size < 4 || number(block->at, 4) > block->size - 4) return false;
        *stream = (Bytes){block->at + 4, number(block->at, 4)};
    }
    *block = after(*block, 4 * chunk->framed + stream->size);
    return true;
}

/* Decodes a block's streams into `room`. One that is stored as it is may stay where it is. */
static bool decode_streams(Chunk *chunk, Bytes in, Size count, Size size, uint8_t *room,
                           bool may_stay) {
    for (Size n = 0; n < count; n++, room += size) {
        Bytes stream;
        if (!next_stream(chunk, &in, &stream)) return false;
        bool as_it_is = (chunk->framed || chunk->codec == RAW) && stream.size == size;
        chunk->planes[n] = as_it_is && may_stay ? stream.at : room;
        Size wanted = size - chunk->unwanted;
        if (!as_it_is && !decompress(chunk->workspace, chunk->codec, stream, room, size, wanted))
            return false;
        if (as_it_is && !may_stay && room != stream.at) memcpy(room, stream.at, (size_t)size);
    }
    return true;
}

/* Turns the planes of a bit shuffle, each of so many items, into those of a byte shuffle. */
static bool undo_bit_shuffle(Chunk *chunk, Size items) {
    uint8_t *plane = reserve(chunk->workspace, BIT_PLANES, items * chunk->typesize);
    for (Size n = 0; plane && n < chunk->typesize; n++, plane += items) {
        unshuffle_bits(plane, chunk->planes[n], items);
        chunk->planes[n] = plane;
    }
    return plane != NULL;
}

/* Decodes a block into `out` or, if that is NULL, into the window, where it may stay shuffled. */
static bool decode_block(Chunk *chunk, Bytes in, Size size, uint8_t *out) {
    Size typesize = chunk->typesize, items = size / typesize, rest = size % typesize;
    Size streams = stream_count(chunk, size);
    bool bits = has_bit_planes(chunk, size);
    bool shuffled = bits || chunk->shuffles_bytes;
    chunk->shuffled = false;
    if (out && !shuffled) return decode_streams(chunk, in, streams, size / streams, out, false);
    uint8_t *room = reserve(chunk->workspace, STREAMS, chunk->codec == RAW ? 0 : size);
    bool may_stay = shuffled || streams == 1;
    if (!room || !decode_streams(chunk, in, streams, size / streams, room, may_stay)) return false;
    if (!shuffled) return true;

    const uint8_t **planes = chunk->planes, *tail = rest ? planes[0] + size - rest : NULL;
    for (Size n = streams; n < typesize; n++) planes[n] = planes[0] + n * items;
    if (bits && !undo_bit_shuffle(chunk, items)) return false;
    chunk->shuffled = !out && typesize == chunk->format->itemsize && !chunk->interleaves;
    if (chunk->shuffled) return true;

    uint8_t *plain = out ? out : reserve(chunk->workspace, PLAIN, size);
    if (!plain) return false;
    interleave(plain, planes, 0, items, typesize);
    if (rest) memcpy(plain + size - rest, tail, (size_t)rest);
    planes[0] = plain;
    return true;
}

/* Decodes every block to its place in `out`, which has room for the whole chunk. */
bool chunk_decode_into(Chunk *chunk, uint8_t *out) {
    Block block;
    Size size;
    for (chunk->next_block = 0; chunk->next_block < chunk->block_count;) {
        if (!next_block(chunk, &block, &size) ||
            !decode_block(chunk, block.stored, size, out + block.start))
            return false;
    }
    chunk->planes[0] = out;
    chunk->first = 0;
    chunk->stop = chunk->format->items;
    return true;
}

/* Moves the window to this item. Once a walk turns back, the window is all of the chunk. */
bool chunk_seek(Chunk *chunk, Size item) {
    Size itemsize = chunk->format->itemsize, size;
    Block block;
    if (item < chunk->first || chunk->blocksize % itemsize) {
        uint8_t *all = reserve(chunk->workspace, PLAIN, chunk->format->items * itemsize);
        return all && chunk_decode_into(chunk, all);
    }
    while (item >= chunk->stop) {
        if (!next_block(chunk, &block, &size) || block.start % itemsize || size % itemsize ||
            !decode_block(chunk, block.stored, size, NULL))
            return false;
        chunk->first = block.start / itemsize;
        chunk->stop = chunk->first + size / itemsize;
    }
    return item >= chunk->first;
}

/* Decodes the blocks that the walk did not reach. */
bool chunk_finish(Chunk *chunk) {
    Block block;
    Size size;
    while (chunk->next_block < chunk->block_count) {
        if (!next_block(chunk, &block, &size) || !decode_block(chunk, block.stored, size, NULL))
            return false;
    }
    return true;
}
