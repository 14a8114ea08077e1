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

// Two sums over a block's threads, of numbers under 2^16.
__device__ __forceinline__ const unsigned* add_up(unsigned first, unsigned second) {
  __shared__ unsigned sums[2];
  if (threadIdx.x == 0) sums[0] = sums[1] = 0;
  __syncthreads();
  atomicAdd(sums, first), atomicAdd(sums + 1, second);
  __syncthreads();
  return sums;
}

// Compares each stream's output with the Adler-32 that follows its input (RFC 1950), which nvCOMP
// does not. The table is nvCOMP's, and a stream that differs gets this status.
extern "C" __global__ void check_adler32(const i64* table, i64 count, int* statuses, i64 status) {
  const unsigned PRIME = 65521;
  const i64 n = blockIdx.x;
  const unsigned char* trailer = (const unsigned char*)table[n] + table[count + n];
  const unsigned char* bytes = (const unsigned char*)table[2 * count + n];
  const unsigned size = table[3 * count + n];
  u64 plain = 0, weighted = 0;
  for (unsigned at = threadIdx.x; at < size; at += blockDim.x)
    plain += bytes[at], weighted += u64(size - at) * bytes[at];
  const unsigned* sums = add_up(plain % PRIME, weighted % PRIME);
  if (threadIdx.x == 0 && statuses[n] == 0 &&
      ((sums[1] + size) % PRIME != (trailer[0] << 8 | trailer[1]) ||
       (sums[0] + 1) % PRIME != (trailer[2] << 8 | trailer[3])))
    statuses[n] = status;
}

// Compares each chunk's bytes with the Fletcher-32 that follows them, as kernels/checksums.c does.
// The table has the address and the size of each. Sums that are equal modulo 65535 pass.
extern "C" __global__ void check_fletcher32(const i64* table, bool* differs) {
  const unsigned MODULUS = 65535;
  const unsigned char* bytes = (const unsigned char*)table[2 * blockIdx.x];
  const unsigned size = table[2 * blockIdx.x + 1], words = (size + 1) / 2;
  u64 plain = 0, weighted = 0;
  for (unsigned at = threadIdx.x; at < words; at += blockDim.x) {
    const u64 word = bytes[2 * at] << 8 | (2 * at + 1 < size ? bytes[2 * at + 1] : 0);
    plain += word, weighted += (words - at) % MODULUS * word;
  }
  const unsigned* sums = add_up(plain % MODULUS, weighted % MODULUS);
  const unsigned char* stored = bytes + size;
  if (threadIdx.x == 0)
    differs[blockIdx.x] = sums[0] % MODULUS != (stored[1] << 8 | stored[0]) % MODULUS ||
                          sums[1] % MODULUS != (stored[3] << 8 | stored[2]) % MODULUS;
}
