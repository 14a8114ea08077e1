/* Reading local files between one chunk and the next, so that their bytes are decoded from cache
 * and Python runs once for many of them. Whatever fails here, stores/files.py tries again. */

#define _GNU_SOURCE
#include "kernels.h"

#ifdef _WIN32

bool place_shard(Walk *walk, Shard shard, Tally *tally) {
    return (void)walk, (void)shard, (void)tally, false;
}

void place_files(Walk *walk, Files files, Tally *tally) {
    (void)walk, (void)files, (void)tally;
}

void read_files(Files files, uint8_t *room, Size room_size, uint8_t *places, Tally *tally) {
    (void)files, (void)room, (void)room_size, (void)places, (void)tally;
}

#else

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { SPAN_BYTES = 1 << 18 };                            /* stay in cache until they are decoded */
enum { AHEAD_BYTES = 1 << 28, ADVICE_BYTES = 1 << 20 }; /* the system cuts longer advice short */

static bool fill(int file, uint8_t *buffer, Size offset, Size size) {
    while (size > 0) {
        ssize_t count = pread(file, buffer, (size_t)LEAST(size, 1 << 30), offset);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
        if (count > 0) buffer += count, offset += count, size -= count;
    }
    return true;
}

/* The chunks from `first` on that are worth one read. Gives the next, and where these stop. */
static const Extent *span(const Shard *shard, const Extent *first, Size most, Size *stop) {
    const Extent *next = first, *end = shard->extents + shard->count;
    for (*stop = first->offset; next < end && next->offset - *stop <= shard->gap; next++) {
        if (next > first && next->offset + next->size - first->offset > most) break;
        *stop = next->offset + next->size > *stop ? next->offset + next->size : *stop;
    }
    return next;
}

/* Reads what is in the page cache. If not all is, it sets the disk to work on all the rest. */
static Size take_cached(Shard *shard, const Extent *first, uint8_t *buffer, Size size) {
#ifdef RWF_NOWAIT
    if (shard->advised) return 0;
    struct iovec part = {buffer, (size_t)size};
    Size done = preadv2(shard->file, &part, 1, first->offset, RWF_NOWAIT), room = AHEAD_BYTES, stop;
    if (done == size) return done;
    for (const Extent *next; room > 0 && first < shard->extents + shard->count; first = next) {
        next = span(shard, first, ADVICE_BYTES, &stop);
        for (Size at = first->offset; room > 0 && at < stop; at += ADVICE_BYTES) {
            posix_fadvise(shard->file, at, LEAST(ADVICE_BYTES, stop - at), POSIX_FADV_WILLNEED);
            room -= LEAST(ADVICE_BYTES, stop - at);
        }
    }
    shard->advised = true;
    return done < 0 ? 0 : done;
#else
    return (void)shard, (void)first, (void)buffer, (void)size, 0;
#endif
}

static int by_offset(const void *first, const void *second) {
    const Extent *a = first, *b = second;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

bool place_shard(Walk *walk, Shard shard, Tally *tally) {
    const Extent *first = shard.extents, *end = first + shard.count;
    for (const Extent *each = first; each < end; each++) {
        if (each->size > shard.largest || each->offset > PTRDIFF_MAX / 2) return false;
        if ((each->size < 0) != (each->offset < 0)) return false;
    }
    qsort(shard.extents, (size_t)shard.count, sizeof(Extent), by_offset);
    for (; first < end && first->size < 0; first++)
        if (!place_chunk(walk, first->number, (Stored){0})) return false;
    while (first < end) {
        Size start = first->offset, stop;
        const Extent *next = span(&shard, first, SPAN_BYTES, &stop);
        Landing direct = landing(walk, first->number);
        uint8_t *buffer = next == first + 1 && first->size == direct.size ? direct.at : NULL;
        if (!buffer && !(buffer = reserve(shard.workspace, FETCHED, stop - start))) return false;
        Size done = take_cached(&shard, first, buffer, stop - start);
        if (!fill(shard.file, buffer + done, start + done, stop - start - done)) return false;
        tally->requests++;
        tally->bytes += stop - start;
        for (; first < next; first++, tally->chunks++) {
            Stored stored = {.bytes = {buffer + (first->offset - start), first->size}};
            if (!place_chunk(walk, first->number, stored)) return false;
        }
    }
    return true;
}

/* All of a regular file that nobody writes to meanwhile: into `room`, or else the workspace. */
static bool read_file(const char *path, const Files *files, uint8_t *room, Bytes *content) {
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* or a FIFO would wait */
    if (file < 0) return false;
    struct stat before, later;
    bool read = !fstat(file, &before) && S_ISREG(before.st_mode) &&
                before.st_size <= files->largest &&
                (room || (room = reserve(files->workspace, FETCHED, before.st_size))) &&
                fill(file, room, 0, before.st_size) && !fstat(file, &later) &&
                later.st_size == before.st_size && later.st_mtim.tv_sec == before.st_mtim.tv_sec &&
                later.st_mtim.tv_nsec == before.st_mtim.tv_nsec;
    if (read) *content = (Bytes){room, before.st_size};
    close(file);
    return read;
}

/* It passes over a file that it cannot read, and stops at a chunk that it cannot place. */
void place_files(Walk *walk, Files files, Tally *tally) {
    const char *path = files.paths;
    for (Size n = 0; n < files.count; n++, path += strlen(path) + 1) {
        Stored stored = {0};
        Landing direct = landing(walk, n);
        if (direct.at) files.largest = LEAST(files.largest, direct.size);
        if (!read_file(path, &files, direct.at, &stored.bytes)) continue;
        tally->requests++;
        tally->bytes += stored.bytes.size;
        if (!place_chunk(walk, n, stored)) return;
        files.placed[n] = true;
        tally->chunks++;
    }
}

/* Not even a link is there. */
static bool is_absent(const char *path) {
    struct stat status;
    return lstat(path, &status) && errno == ENOENT;
}

/* One after another into `room`. Each that is read or absent gets its row of `places`. */
void read_files(Files files, uint8_t *room, Size room_size, uint8_t *places, Tally *tally) {
    const char *path = files.paths;
    for (Size n = 0; n < files.count; n++, path += strlen(path) + 1) {
        Bytes content;
        Size place[] = {-1, -1, -1};
        files.largest = LEAST(files.largest, room_size - tally->bytes);
        if (read_file(path, &files, room + tally->bytes, &content)) {
            place[0] = 0, place[1] = tally->bytes, place[2] = tally->bytes += content.size;
            tally->requests++;
        } else if (!is_absent(path)) {
            continue;
        }
        memcpy(places + n * (Size)sizeof place, place, sizeof place);
    }
}

#endif
