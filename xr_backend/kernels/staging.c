/* Chunks as the streams that a GPU's decoders take. read/cuda/streams.py does the same plainly.
 *
 * Those decoders trust what they are given, so all that can be checked without decoding is. */

#include <limits.h>
#include <stdlib.h>

#include "kernels.h"

static bool add_row(Table *table, const Size *row) {
    size_t size = (size_t)table->width * sizeof(Size);
    if (table->count == table->capacity) {
        Size *longer = realloc(table->at, (size_t)(table->capacity += table->count + 64) * size);
        if (!longer) return false;
        table->at = longer;
    }
    memcpy(table->at + table->width * table->count++, row, size);
    return true;
}

static bool stage_stream(Staging *job, Codec codec, Bytes in, Size target, Size size) {
    if (!unwrap(&codec, &in, size)) return false;
    if (!in.size || in.size > INT_MAX || size > INT_MAX) return false;
    if (codec != RAW && target % job->output_alignment) return false;
    Size start = job->used + (codec == RAW ? 0 : -job->used & (job->input_alignment - 1));
    Size copied = in.size + (codec == ZLIB ? 4 : 0); /* its Adler-32, for the device to check */
    if (copied > job->room_size - start) return false;
    memcpy(job->room + start, in.at, (size_t)copied);
    job->used = start + copied;
    return add_row(&job->streams, (Size[]){codec, start, in.size, target, size});
}

/* The streams of one block, which are taken off the front of `in`. */
static bool stage_block(Staging *job, const Chunk *chunk, Bytes *in, Size target, Size size) {
    Size count = stream_count(chunk, size), each = size / count;
    for (Size n = 0; n < count; n++) {
        Bytes stream;
        if (!next_stream(chunk, in, &stream)) return false;
        Codec codec = chunk->framed && stream.size == each ? RAW : chunk->codec;
        if (!stage_stream(job, codec, stream, target + n * each, each)) return false;
    }
    bool bits = has_bit_planes(chunk, size);
    Size planes = bits || chunk->shuffles_bytes ? chunk->typesize : 1;
    return add_row(&job->blocks, (Size[]){target, size, planes, bits});
}

bool stage_chunk(Staging *job, Bytes stored, Size target) {
    Chunk chunk = {.format = &job->format};
    if (!chunk_open(&chunk, (Stored){.bytes = stored}) || chunk.codec == BLOSCLZ) return false;
    Bytes frame = chunk.stored.bytes;
    Size head = chunk.framed ? BLOSC_HEADER + 4 * chunk.block_count : 0, taken = head, size;
    for (Block block; chunk.next_block < chunk.block_count;) {
        if (!next_block(&chunk, &block, &size) || block.stored.at - frame.at < head) return false;
        Bytes rest = block.stored;
        if (!stage_block(job, &chunk, &rest, target + block.start, size)) return false;
        taken += block.stored.size - rest.size;
    }
    return taken == frame.size;
}
