// What is done to the streams of a batch besides decompressing them.

struct Block {
  const unsigned char* source;
  unsigned char* target;
  i64 size, planes, bits;  // a plane holds one byte of each item or, with `bits`, its eight bits
};

__device__ __forceinline__ unsigned byte_of(const unsigned char* plane, unsigned item,
                                            unsigned items, bool bits) {
  if (!bits) return plane[item];
  unsigned byte = 0;
#pragma unroll
  for (unsigned bit = 0; bit < 8; ++bit)
    byte |= (plane[bit * (items / 8) + item / 8] >> item % 8 & 1) << bit;
  return byte;
}

// Neighbouring threads read neighbouring bytes of a plane, and write neighbouring items.
template <typename Word>
__device__ __forceinline__ void gather(const Block& block, unsigned items) {
  const unsigned words = unsigned(block.planes) / sizeof(Word), threads = gridDim.x * blockDim.x;
  for (unsigned item = blockIdx.x * blockDim.x + threadIdx.x; item < items; item += threads) {
    const unsigned char* plane = block.source;
    for (unsigned n = 0; n < words; ++n) {
      Word word = 0;
#pragma unroll
      for (unsigned byte = 0; byte < sizeof(Word); ++byte, plane += items)
        word |= Word(byte_of(plane, item, items, block.bits)) << 8 * byte;
      ((Word*)block.target)[item * words + n] = word;
    }
  }
}

// Undoes the shuffle of blocks of under 2 GiB. With one plane of bytes, that is a copy.
extern "C" __global__ void unshuffle(const Block* blocks, i64 count) {
  for (i64 n = blockIdx.y; n < count; n += gridDim.y) {
    const Block block = blocks[n];
    const unsigned items = unsigned(block.size) / unsigned(block.planes);
    const u64 alignment = u64(block.target) | block.planes;
    if (alignment % 4 == 0) gather<unsigned>(block, items);
    else if (alignment % 2 == 0) gather<unsigned short>(block, items);
    else gather<unsigned char>(block, items);
    const i64 rest = items * block.planes + threadIdx.x;  // bytes past the last whole item
    if (blockIdx.x == 0 && rest < block.size) block.target[rest] = block.source[rest];
  }
}

// Compares each stream's output with the Adler-32 that follows its input (RFC 1950), which nvCOMP
// does not. The table is nvCOMP's, and a stream that differs gets this status.
extern "C" __global__ void check_adler32(const i64* table, i64 count, int* statuses, i64 status) {
  const unsigned PRIME = 65521;
  __shared__ unsigned sums[2];
  const i64 n = blockIdx.x;
  const unsigned char* trailer = (const unsigned char*)table[n] + table[count + n];
  const unsigned char* bytes = (const unsigned char*)table[2 * count + n];
  const unsigned size = table[3 * count + n];
  if (threadIdx.x == 0) sums[0] = 1, sums[1] = size % PRIME;
  __syncthreads();
  u64 plain = 0, weighted = 0;
  for (unsigned at = threadIdx.x; at < size; at += blockDim.x)
    plain += bytes[at], weighted += u64(size - at) * bytes[at];
  atomicAdd(sums, unsigned(plain % PRIME));
  atomicAdd(sums + 1, unsigned(weighted % PRIME));
  __syncthreads();
  if (threadIdx.x == 0 && statuses[n] == 0 &&
      (sums[1] % PRIME != (trailer[0] << 8 | trailer[1]) ||
       sums[0] % PRIME != (trailer[2] << 8 | trailer[3])))
    statuses[n] = status;
}
