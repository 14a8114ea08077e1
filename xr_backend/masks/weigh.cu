// Adds weighted sums of values[frame][patch][cell] to totals[frame][region][depth].
// Each warp takes one span of one term of one frame. footprint.py describes the table of terms.

typedef long long i64;

extern "C" __global__ void weigh(
    const double* values, const i64* table, const double* weights, const i64* cells,
    double* totals, i64 frames, i64 first_patch, i64 patches, i64 patch_size,
    i64 columns, i64 first_term, i64 terms, i64 spans, i64 span, i64 regions, i64 depth) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  const i64 warps = (i64)gridDim.x * blockDim.x / 32;
  const int lane = thread % 32;

  for (i64 job = thread / 32; job < frames * terms * spans; job += warps) {
    const i64 frame = job / (terms * spans);
    const i64* term = table + first_term + job / spans % terms;
    const i64 patch = term[0], region = term[columns];
    const i64 start = term[2 * columns], stop = term[3 * columns];
    const i64 from = start + job % spans * span, to = from + span < stop ? from + span : stop;
    if (from >= to) continue;

    const double* row = values + (frame * patches + patch - first_patch) * patch_size;
    double sum = 0, valid = 0;
    for (i64 n = from + lane; n < to; n += 32) {
      const double weight = weights[n], value = row[cells ? cells[n] : n - start];
      if (weight != 0 && value == value) {
        sum += weight * value;
        valid += weight;
      }
    }
    for (int step = 16; step; step /= 2) {
      sum += __shfl_down_sync(0xffffffffu, sum, step);
      valid += __shfl_down_sync(0xffffffffu, valid, step);
    }
    if (lane == 0) {
      double* total = totals + (frame * regions + region) * depth;
      atomicAdd(total, sum);
      if (depth == 2) atomicAdd(total + 1, valid);
    }
  }
}
