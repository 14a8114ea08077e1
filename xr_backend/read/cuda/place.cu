// Moves a box of values from one layout to another, converting each on the way.

struct Walk {
  const i64* table;  // each offset, or null for an even walk through chunks of `size` items
  i64 start, step, stride, size, chunk_stride;
};

struct Axis {
  i64 length;
  Walk from, to;
};

struct Job {
  const char* source;
  char* target;
  i64 count, rank;
  Rule rule;
  Axis axes[MAX_RANK];  // the fastest first
};

__device__ __forceinline__ i64 offset_of(const Walk& walk, i64 index) {
  if (walk.table) return walk.table[index];
  i64 position = walk.start + index * walk.step;
  i64 chunk = walk.size ? position / walk.size : 0;
  return chunk * walk.chunk_stride + (position - chunk * walk.size) * walk.stride;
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

extern "C" __global__ void place(const Job job) {
  i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x; item < job.count; item += threads) {
    i64 rest = item, from = 0, to = 0;
#pragma unroll
    for (int n = 0; n < MAX_RANK; ++n) {
      if (n >= job.rank) break;
      i64 outer = n + 1 < job.rank ? rest / job.axes[n].length : 0;
      i64 index = rest - outer * job.axes[n].length;
      from += offset_of(job.axes[n].from, index);
      to += offset_of(job.axes[n].to, index);
      rest = outer;
    }
    convert(job.source + from, job.target + to, job.rule);
  }
}
