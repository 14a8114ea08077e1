// Folds packed values into totals, as fold.py describes. No result depends on the threads' order.
//
// `take` gives each thread a part of the values of one total. Its results, of
// [plane][term][part][total], are made fewer by `join`, and added to the totals by `finish`.

enum { SUM, LEAST_OF, MOST_OF, MOMENTS };

struct Dim {
  i64 length, values, weights, totals;  // steps in bytes
};

struct Job {
  const char *values, *weights;
  char* totals;
  const i64 *table, *cells;  // with no table, there is one term, of one cell
  i64 columns, first_patch, terms, slots, kept_count, reduced_count, kept_rank, reduced_rank;
  i64 patch_step, cell_step, weight_step, slot_step, plane_step, parts_first, one_each;
  i64 kind, outside, masks;
  double low, high;
  Rule rule;
  Dim kept[MAX_RANK], reduced[MAX_RANK];  // the fastest first
};

struct Total {
  double tally, first, mean, squares;
};

#define EACH(item, count)                                                    \
  for (i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x; item < (count); \
       item += i64(gridDim.x) * blockDim.x)

__device__ __forceinline__ Total nothing(i64 kind) {
  return {0, as_double(kind == LEAST_OF ? INFINITE : kind == MOST_OF ? SIGN | INFINITE : 0), 0, 0};
}

__device__ __forceinline__ void merge(i64 kind, Total& to, const Total& more) {
  if (kind == SUM) {
    to.first += more.first;
  } else if (kind != MOMENTS) {
    bool better = kind == LEAST_OF ? more.first < to.first : more.first > to.first;
    if (better || more.first != more.first) to.first = more.first;
  } else if (more.tally) {
    if (!to.tally) to.first = more.first;
    double delta = more.first - to.first + (more.mean - to.mean);
    double move = delta * (more.tally / (to.tally + more.tally));
    to.mean += move;
    to.squares += more.squares + delta * (move * to.tally);
  }
  to.tally += more.tally;
}

__device__ __forceinline__ Total get(i64 kind, const double* at, i64 apart) {
  if (kind == MOMENTS) return {at[0], at[apart], at[2 * apart], at[3 * apart]};
  return {at[0], at[apart], 0, 0};
}

__device__ __forceinline__ void put(i64 kind, double* at, i64 apart, const Total& total) {
  at[0] = total.tally, at[apart] = total.first;
  if (kind == MOMENTS) at[2 * apart] = total.mean, at[3 * apart] = total.squares;
}

// The offsets of a position that is numbered along these axes.
__device__ __forceinline__ Dim locate(const Dim* dims, i64 rank, i64 rest) {
  Dim at = {0, 0, 0, 0};
#pragma unroll
  for (int n = 0; n < MAX_RANK; ++n) {
    if (n >= rank) break;
    i64 outer = n + 1 < rank ? rest / dims[n].length : 0, index = rest - outer * dims[n].length;
    at.values += index * dims[n].values;
    at.weights += index * dims[n].weights;
    at.totals += index * dims[n].totals;
    rest = outer;
  }
  return at;
}

__device__ __forceinline__ i64 entry(const Job& job, int row, i64 term) {
  return job.table ? job.table[row * job.columns + term] : row == 3;
}

extern "C" __global__ void take(const Job job, double* out, i64 parts) {
  const i64 count = job.terms * parts * job.kept_count;
  EACH(item, count) {
    // Neighbouring threads should read neighbouring values.
    i64 term = item / (parts * job.kept_count), rest = item % (parts * job.kept_count);
    i64 part = job.parts_first ? rest % parts : rest / job.kept_count;
    i64 which = job.parts_first ? rest / parts : rest % job.kept_count;
    i64 start = entry(job, 2, term), length = entry(job, 3, term) - start;
    Dim kept = locate(job.kept, job.kept_rank, which);
    kept.values += (entry(job, 0, term) - job.first_patch) * job.patch_step;

    Total total = nothing(job.kind);
    for (i64 n = part; n < job.reduced_count * length; n += parts) {
      i64 outer = length == 1 ? n : job.reduced_rank ? n / length : 0, listed = n - outer * length;
      Dim at = locate(job.reduced, job.reduced_rank, outer);
      at.values += kept.values + (job.cells ? job.cells[start + listed] : listed) * job.cell_step;
      at.weights += kept.weights + (start + listed) * job.weight_step;
      u64 bits = load(job.values + at.values, job.rule.source_size, job.rule.swapped);
      double value = rounded(as_double(unpack(bits, job.rule)), job.rule.target_size == 4);
      double weight = job.weights ? *(const double*)(job.weights + at.weights) : 1;
      bool counts = (value >= job.low && value <= job.high) != bool(job.outside) &&
                    !(job.masks && weight == 0);
      if (job.kind == SUM)
        merge(SUM, total, {double(counts) * weight, (counts ? value : 0) * weight, 0, 0});
      else if (counts)
        merge(job.kind, total, {1, value, 0, 0});
    }
    put(job.kind, out + (term * parts + part) * job.kept_count + which, count, total);
  }
}

extern "C" __global__ void join(const Job job, const double* in, i64 parts, double* out,
                                i64 fewer) {
  const i64 each = job.kept_count, count = job.terms * fewer * each;
  EACH(item, count) {
    const double* first = in + item / (fewer * each) * parts * each + item % each;
    Total total = nothing(job.kind);
    for (i64 part = item / each % fewer; part < parts; part += fewer)
      merge(job.kind, total, get(job.kind, first + part * each, job.terms * parts * each));
    put(job.kind, out + item, count, total);
  }
}

extern "C" __global__ void finish(const Job job, const double* in, i64 parts) {
  const i64 each = job.kept_count, apart = job.plane_step / i64(sizeof(double));
  EACH(item, job.slots * each) {
    i64 slot = item / each, which = item % each;
    i64 offset = locate(job.kept, job.kept_rank, which).totals + slot * job.slot_step;
    Total total = get(job.kind, (double*)(job.totals + offset), apart);
    for (i64 term = job.one_each * slot; term < job.terms; term += job.one_each ? job.terms : 1) {
      if (entry(job, 1, term) != slot) continue;
      for (i64 n = term * parts; n < (term + 1) * parts; ++n)
        merge(job.kind, total, get(job.kind, in + n * each + which, job.terms * parts * each));
    }
    put(job.kind, (double*)(job.totals + offset), apart, total);
  }
}
