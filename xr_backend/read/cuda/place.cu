// Moves boxes of values from one layout to another, converting each on the way.
//
// A box has under 2^31 items, so that a division is one multiplication. Moves, axes and lists of
// offsets are at so many bytes from the start of one table.

struct Divisor {
  unsigned factor, shift;
};

struct Axis {
  Divisor by_length, by_size;
  unsigned length, first, step;  // (first + index * step) / size chunks have been passed
  unsigned from_list, to_list;   // if not 0, the offsets are listed there
  i64 from_step, to_step, jump;  // in bytes: for each index, and for each chunk that is passed
};

struct Move {
  const char* source;
  char* target;
  unsigned count, rank;
  i64 axes;  // the fastest first
};

struct SmallTable {
  i64 words[256];  // one for each thread of a block
};

__device__ __forceinline__ unsigned divide(unsigned number, Divisor by) {
  return u64(number) * by.factor >> by.shift;
}

__device__ __forceinline__ void store(char* address, int size, u64 bits) {
  if (size == 1) *(unsigned char*)address = bits;
  else if (size == 2) *(unsigned short*)address = bits;
  else if (size == 4) *(unsigned*)address = bits;
  else *(u64*)address = bits;
}

__device__ __forceinline__ void convert(const char* source, char* target, const Rule& rule) {
  int size = rule.target_size;
  if (rule.action == COPY) {
    store(target, size, load(source, size, rule.swapped));
    if (size == 16) store(target + 8, 8, load(source + 8, 8, rule.swapped));
  } else if (rule.action == TRUTH) {
    *target = *source != 0;
  } else if (rule.action == FILL) {
    if (rule.source_size && !*source) return;
    store(target, size, rule.fill[0]);
    if (size == 16) store(target + 8, 8, rule.fill[1]);
  } else {
    u64 bits = unpack(load(source, rule.source_size, rule.swapped), rule);
    store(target, size, size == 4 ? narrow(bits) : bits);
  }
}

// With no `table` in memory, it is the `small` one.
extern "C" __global__ void place(const char* table, const SmallTable small, i64 moves, i64 count,
                                 const Rule rule) {
  __shared__ SmallTable copy;
  if (!table) {
    copy.words[threadIdx.x] = small.words[threadIdx.x];
    __syncthreads();
    table = (const char*)&copy;
  }
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  for (i64 n = blockIdx.y; n < count; n += gridDim.y) {
    const Move move = ((const Move*)(table + moves))[n];
    const Axis* axes = (const Axis*)(table + move.axes);
    for (unsigned item = first; item < move.count; item += threads) {
      i64 from = 0, to = 0;
      for (unsigned rest = item, each = 0; each < move.rank; ++each) {
        const Axis& axis = axes[each];
        const unsigned outer = divide(rest, axis.by_length), index = rest - outer * axis.length;
        const unsigned chunk = divide(axis.first + index * axis.step, axis.by_size);
        from += axis.from_list ? ((const i64*)(table + axis.from_list))[index]
                               : index * axis.from_step + chunk * axis.jump;
        to += axis.to_list ? ((const i64*)(table + axis.to_list))[index] : index * axis.to_step;
        rest = outer;
      }
      convert(move.source + from, move.target + to, rule);
    }
  }
}
