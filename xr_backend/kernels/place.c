/* Walking the wanted values of a tile, chunk by chunk, and putting each in its place. */

#include <stdlib.h>

#include "kernels.h"

enum { SHORT_ROW = 32 }; /* too few items to undo a shuffle in vectors */

enum { AHEAD = 4096 }; /* the bytes of the block that are sent for before they are due */

/* Points of a run that are evenly spaced, both within one chunk and in the block. */
typedef struct {
    Size chunk, from, to, count; /* `from` counts items, and `to` bytes */
} Stretch;

/* The stretches of a run, by chunk and then as they lie in it, or only those of one chunk. */
typedef struct {
    const Stretch *begin, *end;
    Size step, to_step;
} Axis;

struct Walk {
    const Tile *tile;
    Axis runs[MOST_AXES];
    const Stretch **edges[MOST_AXES]; /* for each run, where each chunk's stretches begin */
    Size depths[MOST_AXES];           /* where each run is among the `axes` */

    Chunk chunk;
    Axis axes[MOST_AXES];
    Size axis_count;
    Stretch joined;
};

static Size position(const Positions *positions, Size n) {
    if (!positions->list) return positions->first + n * positions->step;
    Size value;
    memcpy(&value, positions->list + n * positions->step, sizeof value);
    return value;
}

static bool is_even(const Run *run) {
    return run->axis_count == 1 && !run->inside->list && !run->target.list;
}

static Size most_stretches(const Run *run) {
    return is_even(run) ? LEAST(run->chunks, run->target.count) : run->target.count;
}

/* A stretch of one point. False if the plan names one outside the chunks or the block. */
static bool locate(const Run *run, Size n, Stretch *found) {
    Size first = position(run->inside, n), target = position(&run->target, n);
    *found = (Stretch){first / run->sizes[0], first % run->sizes[0] * run->strides[0], 0, 1};
    if (first < 0 || found->chunk >= run->chunks || target < 0 || target >= run->length)
        return false;
    found->to = target * run->stride;
    for (Size axis = 1; axis < run->axis_count; axis++) {
        Size other = position(run->inside + axis, n);
        if (other < 0 || other >= run->sizes[axis]) return false;
        found->from += other * run->strides[axis];
    }
    return true;
}

static int by_place(const void *first, const void *second) {
    const Stretch *a = first, *b = second;
    if (a->chunk != b->chunk) return a->chunk < b->chunk ? -1 : 1;
    return (a->from > b->from) - (a->from < b->from);
}

static bool cut_even(const Run *run, Stretch *stretches, Axis *axis) {
    Size count = run->target.count, size = run->sizes[0], step = run->inside->step;
    Size sign = step < 0 ? -1 : 1, last = step < 0 ? count - 1 : 0;
    Stretch *next = stretches, end;
    if (!locate(run, count - 1 - last, &end)) return false;
    step *= sign;
    for (Size done = 0; done < count; done += next++->count) {
        if (!locate(run, last + sign * done, next)) return false;
        Size room = size - 1 - position(run->inside, last + sign * done) % size;
        next->count = LEAST(count - done, room / step + 1);
    }
    *axis = (Axis){stretches, next, step * run->strides[0], sign * run->target.step * run->stride};
    return true;
}

static bool cut_listed(const Run *run, Stretch *stretches, Axis *axis) {
    Size step = run->strides[run->axis_count - 1];
    Stretch *next = stretches, point;
    bool sorted = true;
    for (Size n = 0; n < run->target.count; n++) {
        if (!locate(run, n, &point)) return false;
        Stretch *last = n ? next - 1 : NULL;
        if (last && last->chunk == point.chunk && last->from + last->count * step == point.from &&
            last->to + last->count * run->stride == point.to) {
            last->count++;
        } else {
            sorted &= !last || by_place(last, &point) <= 0;
            *next++ = point;
        }
    }
    if (!sorted) qsort(stretches, (size_t)(next - stretches), sizeof point, by_place);
    *axis = (Axis){stretches, next, step, run->stride};
    return true;
}

/* Copies items out of the window, or out of an absent chunk. */
static void gather(const Chunk *chunk, uint8_t *to, Size from, Size step, Size count) {
    Size size = chunk->format->itemsize, at = from - chunk->first;
    if (!chunk->stored.bytes.at)
        copy_items(to, size, chunk->format->fill, 0, count, size);
    else if (!chunk->shuffled)
        copy_items(to, size, chunk->planes[0] + at * size, step * size, count, size);
    else if (step == 1)
        interleave(to, chunk->planes, at, count, size);
    else
        for (Size byte = 0; byte < size; byte++)
            copy_items(to + byte, size, chunk->planes[byte] + at, step, count, 1);
}

/* Transforms and places items that are all in the window. */
static void emit(const Walk *walk, uint8_t *to, Size to_step, Size from, Size step, Size count) {
    const Chunk *chunk = &walk->chunk;
    const Rule *rule = &walk->tile->rule;
    Size size = chunk->format->itemsize, result_size = walk->tile->result_size;
    bool dense = to_step == result_size;
    if (dense && !rule->work && !rule->swapped) {
        gather(chunk, to, from, step, count);
        return;
    }
    bool at_hand = chunk->stored.bytes.at && !chunk->shuffled && step == 1 && !rule->swapped;
    uint8_t strip[STRIP * LARGEST_ITEM], unpacked[STRIP * sizeof(double)];
    for (Size done = 0; done < count; done += STRIP) {
        Size some = LEAST(STRIP, count - done), first = from + done * step;
        uint8_t *place = to + done * to_step;
        const uint8_t *values = at_hand ? chunk->planes[0] + (first - chunk->first) * size : strip;
        if (!at_hand) gather(chunk, strip, first, step, some);
        if (rule->swapped) swap_bytes(strip, some * size / rule->swapped, rule->swapped);
        if (rule->work) {
            uint8_t *out = dense && rule->work == rule->result ? place : unpacked;
            unpack(out, values, some, rule);
            values = out;
        }
        if (rule->work != rule->result) {
            uint8_t *out = dense ? place : strip;
            unpack(out, values, some, &(Rule){.packed = rule->work, .work = rule->result});
            values = out;
        }
        if (values != place) copy_items(place, to_step, values, result_size, some, result_size);
    }
}

static bool place_row(Walk *walk, const Axis *axis, Size from, uint8_t *to, Size count) {
    Chunk *chunk = &walk->chunk;
    for (;;) {
        if ((from < chunk->first || from >= chunk->stop) && !chunk_seek(chunk, from)) return false;
        Size some = count;
        if (from + (count - 1) * axis->step >= chunk->stop)
            some = (chunk->stop - 1 - from) / axis->step + 1;
        emit(walk, to, axis->to_step, from, axis->step, some);
        if (!(count -= some)) return true;
        from += some * axis->step;
        to += some * axis->to_step;
    }
}

/* The usual case: each row is one stretch, and rows are too short for the processor to foresee. */
static bool place_rows(Walk *walk, const Axis *axis, Size from, uint8_t *to, Size count) {
    const Axis *inner = axis + 1;
    const Chunk *chunk = &walk->chunk;
    const Rule *rule = &walk->tile->rule;
    Size length = inner->begin->count, size = walk->tile->result_size, bytes = length * size;
    bool dense = inner->step == 1 && inner->to_step == size;
    bool copies = dense && chunk->stored.bytes.at && !rule->work && !rule->swapped;
    Size ahead = dense && bytes <= AHEAD ? AHEAD / (bytes + LINE) + 1 : count;
    from += inner->begin->from;
    to += inner->begin->to;
    for (Size n = 0; n < count; n++, from += axis->step, to += axis->to_step) {
        for (Size at = 0; n + ahead < count && at < bytes + LINE; at += LINE)
            PREFETCH(to + ahead * axis->to_step + LEAST(at, bytes - 1));
        if (!copies || from < chunk->first || from + length > chunk->stop) {
            if (!place_row(walk, inner, from, to, length)) return false;
        } else if (chunk->shuffled) {
            interleave(to, chunk->planes, from - chunk->first, length, size);
        } else {
            memcpy(to, chunk->planes[0] + (from - chunk->first) * size, (size_t)bytes);
        }
    }
    return true;
}

static bool place_axis(Walk *walk, Size depth, Size from, uint8_t *to) {
    const Axis *axis = walk->axes + depth;
    Size within = walk->axis_count - 1 - depth;
    bool placed = true;
    for (const Stretch *some = axis->begin; placed && some < axis->end; some++) {
        Size first = from + some->from;
        uint8_t *place = to + some->to;
        if (!within)
            placed = place_row(walk, axis, first, place, some->count);
        else if (within == 1 && axis[1].end == axis[1].begin + 1)
            placed = place_rows(walk, axis, first, place, some->count);
        else
            for (Size n = 0; placed && n < some->count; n++)
                placed = place_axis(walk, depth + 1, first + n * axis->step,
                                    place + n * axis->to_step);
    }
    return placed;
}

static Size points(const Axis *axis) {
    Size count = 0;
    for (const Stretch *some = axis->begin; some < axis->end; some++) count += some->count;
    return count;
}

/* How far into the chunk it reaches, in items. */
static Size reach(const Axis *axis) {
    Size most = 0;
    for (const Stretch *some = axis->begin; some < axis->end; some++) {
        Size last = some->from + (some->count - 1) * axis->step;
        if (last > most) most = last;
    }
    return most;
}

/* Makes one row of the innermost axes, for as long as their rows follow one another. */
static void join_rows(Walk *walk) {
    for (; walk->axis_count > 1; walk->axis_count--) {
        Axis *inner = walk->axes + walk->axis_count - 1, *outer = inner - 1;
        if (inner->end != inner->begin + 1 || outer->end != outer->begin + 1) return;
        Stretch row = *inner->begin, rows = *outer->begin;
        bool follow = outer->step == row.count * inner->step &&
                      outer->to_step == row.count * inner->to_step;
        if (row.count > 1 && rows.count > 1 && !follow) return;
        walk->joined = (Stretch){0, rows.from + row.from, rows.to + row.to, rows.count * row.count};
        const Axis *steps = row.count > 1 ? inner : outer;
        *outer = (Axis){&walk->joined, &walk->joined + 1, steps->step, steps->to_step};
    }
}

/* Turns the walk to a chunk. Gives its place, if all of it belongs in the block just as it is. */
static uint8_t *turn_to(Walk *walk, Size number) {
    const Tile *tile = walk->tile;
    walk->axis_count = tile->run_count;
    for (Size n = tile->run_count; n--; number /= tile->runs[n].chunks) {
        const Stretch **edges = walk->edges[n] + number % tile->runs[n].chunks;
        const Axis *run = walk->runs + n;
        walk->axes[walk->depths[n]] = (Axis){edges[0], edges[1], run->step, run->to_step};
    }
    join_rows(walk);
    const Axis *row = walk->axes;
    bool whole = walk->axis_count == 1 && row->end == row->begin + 1 &&
                 row->begin->count == tile->format.items && row->step == 1;
    bool as_it_is = row->to_step == tile->result_size && !tile->rule.work && !tile->rule.swapped;
    return whole && as_it_is ? tile->block + row->begin->to : NULL;
}

Landing landing(Walk *walk, Size number) {
    const Format *format = &walk->tile->format;
    bool bare = format->codec == RAW && !format->checksum && !format->shuffled;
    return (Landing){bare ? turn_to(walk, number) : NULL, format->items * format->itemsize};
}

bool place_chunk(Walk *walk, Size number, Stored stored) {
    const Tile *tile = walk->tile;
    Chunk *chunk = &walk->chunk;
    Size items = tile->format.items, wanted = 1, last = 0;
    uint8_t *place = turn_to(walk, number);
    if (!stored.bytes.at) {
        chunk->stored = stored;
        chunk->first = 0;
        chunk->stop = items;
        return place_axis(walk, 0, 0, tile->block);
    }
    if (!chunk_open(chunk, stored)) return false;
    if (place) return chunk_decode_into(chunk, place);

    const Axis *row = walk->axes + walk->axis_count - 1;
    for (Size n = 0; n < walk->axis_count; n++) {
        wanted *= points(walk->axes + n);
        last += reach(walk->axes + n);
    }
    chunk_end_at(chunk, last);
    bool short_rows = row->step != 1 || points(row) < SHORT_ROW * (row->end - row->begin);
    chunk->interleaves = short_rows && wanted >= items / 16;
    return place_axis(walk, 0, 0, tile->block) && chunk_finish(chunk);
}

/* The order to nest the runs in: that of the block's memory, with single points outermost. */
static void nest(const Tile *tile, Size *depths) {
    Size spans[MOST_AXES];
    for (Size n = 0; n < tile->run_count; n++) {
        const Run *run = tile->runs + n;
        spans[n] = run->target.count == 1 ? PTRDIFF_MAX : llabs(run->stride);
    }
    for (Size n = 0; n < tile->run_count; n++) {
        depths[n] = 0;
        for (Size other = 0; other < tile->run_count; other++)
            depths[n] += spans[other] > spans[n] || (spans[other] == spans[n] && other < n);
    }
}

/* Valid until the workspace plans the next. NULL if the tile is not sound, or memory is short. */
Walk *plan_walk(const Tile *tile, Workspace *workspace) {
    size_t size = sizeof(Walk);
    for (const Run *run = tile->runs; run < tile->runs + tile->run_count; run++)
        size += (size_t)most_stretches(run) * sizeof(Stretch) +
                (size_t)(run->chunks + 1) * sizeof(Stretch *);
    Walk *walk = (void *)reserve(workspace, WALK, (Size)size);
    if (!walk) return NULL;
    walk->tile = tile;
    walk->chunk.format = &tile->format;
    walk->chunk.workspace = workspace;
    nest(tile, walk->depths);

    Stretch *stretches = (void *)(walk + 1);
    for (Size n = 0; n < tile->run_count; n++) {
        const Run *run = tile->runs + n;
        if (!(is_even(run) ? cut_even : cut_listed)(run, stretches, walk->runs + n)) return NULL;
        const Stretch **edges = walk->edges[n] = (void *)(stretches + most_stretches(run));
        const Stretch *next = stretches;
        for (Size chunk = 0; chunk <= run->chunks; chunk++) {
            while (next < walk->runs[n].end && next->chunk < chunk) next++;
            edges[chunk] = next;
        }
        stretches = (void *)(edges + run->chunks + 1);
    }
    return walk;
}
