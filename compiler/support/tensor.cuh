// One step of a product on tensor cores: a warp adds 16 terms to each cell of 16 rows and `Columns` columns.
//
// With `row = lane / 4` and `part = lane % 4`, a thread holds:
//   left[4 * r + e]           term `4 * part + e` of row `row + 8 * r`
//   sums[4 * c + 2 * r + e]   row `row + 8 * r`, column `8 * c + 2 * part + e`
// Term `4 * part + e` of a column is in shared memory, at `right[(e * Columns + column) * 4 + part]`.
//
// Tensor cores see only the first 11 of an f32's 24 bits. So each operand is split into those and the rest, and three
// of the four products are added. The fourth is below the last bit. The second pieces follow all the first.

template <int Apart> RD_INLINE void rd_split(f64* to, f64 whole) { *to = whole; }
template <int Apart> RD_INLINE void rd_split(f32* to, f32 whole) {
  f32 high = rd_bitcast<f32>((rd_bitcast<u32>(whole) + 0x1000u) & ~0x1fffu), low = whole - high;
#ifdef __CUDACC__
  // A split into registers would sink below the next load, whose register must then be copied, which waits for it.
  if constexpr (Apart == 8) asm volatile("" : "+f"(high), "+f"(low));
#endif
  to[0] = high, to[Apart] = low;
}

// Hopper's tensor cores read shared memory by a path of their own, which a barrier alone does not order.
RD_INLINE void rd_publish(const f64*) {}
RD_INLINE void rd_publish(const f32*) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// `rd_mma` adds to 16 rows and 8 columns: 8 terms in TF32, or 4 in f64.
#ifdef __CUDACC__
RD_INLINE void rd_mma(f32* sums, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
RD_INLINE void rd_mma(f64* sums, f64 a0, f64 a1, f64 b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(a0), "d"(a1), "d"(b));
#else
  for (int half = 0; half < 2; half++)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1]) : "d"(half ? a1 : a0), "d"(b));
#endif
}
#endif

template <int Columns, int Rows> RD_INLINE void rd_multiply(f64* sums, const f64* left, const f64* right) {
#pragma unroll
  for (int e = 0; e < 4; e++)
#pragma unroll
    for (int c = 0; c < Columns / 8; c++)
      rd_mma(sums + 4 * c, left[e], left[4 + e], right[(e * Columns + 8 * c) * 4 + threadIdx.x % 32]);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// `rd_wgmma` has four warps start on 8 terms of all the columns. An instruction names each of its registers.
#define RD_SUMS_8(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3]), \
                      "+f"(sums[at + 4]), "+f"(sums[at + 5]), "+f"(sums[at + 6]), "+f"(sums[at + 7])
#define RD_SUMS_16(at) RD_SUMS_8(at), RD_SUMS_8(at + 8)
#define RD_SUMS_32(at) RD_SUMS_16(at), RD_SUMS_16(at + 16)
#define RD_SUMS_64(at) RD_SUMS_32(at), RD_SUMS_32(at + 32)
#define RD_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define RD_NAMES_16 RD_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define RD_NAMES_32 RD_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define RD_NAMES_64 RD_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                                ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define RD_WGMMA(columns, count, operands) \
  if constexpr (Columns == columns) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k8.f32.tf32.tf32 {" RD_NAMES_##count "}, " operands ", 1, 1, 1;" \
                 : RD_SUMS_##count(0) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(matrix));
template <int Columns> RD_INLINE void rd_wgmma(f32* sums, u32 a0, u32 a1, u32 a2, u32 a3, u64 matrix) {
  RD_WGMMA(16, 8, "{%8,%9,%10,%11}, %12")
  RD_WGMMA(32, 16, "{%16,%17,%18,%19}, %20")
  RD_WGMMA(64, 32, "{%32,%33,%34,%35}, %36")
  RD_WGMMA(128, 64, "{%64,%65,%66,%67}, %68")
}

template <int Columns> RD_INLINE void rd_multiply_in_fours(f32* sums, u32* a, const f32* right) {
  // In units of 16 bytes: the address, the distance to the next 4 terms, and that to the next 8 columns.
  const u64 matrix = (u32(__cvta_generic_to_shared(right)) & 0x3ffff) >> 4 | u64(Columns) << 16 | 8ULL << 32;
  // The empty statements keep the compiler from touching a register while the tensor cores have it.
#pragma unroll
  for (int at = 0; at < 16; at++) asm volatile("" : "+r"(a[at]));
#pragma unroll
  for (int at = 0; at < Columns / 2; at++) asm volatile("" : "+f"(sums[at]));
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int e = 0; e < 4; e += 2) {
    const u64 high = matrix + e * Columns, low = high + 4 * Columns;
    rd_wgmma<Columns>(sums, a[e + 8], a[e + 12], a[e + 9], a[e + 13], high);
    rd_wgmma<Columns>(sums, a[e], a[e + 4], a[e + 1], a[e + 5], low);
    rd_wgmma<Columns>(sums, a[e], a[e + 4], a[e + 1], a[e + 5], high);
  }
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int at = 0; at < Columns / 2; at++) asm volatile("" : "+f"(sums[at]));
}
#endif

template <int Columns, int Rows> RD_INLINE void rd_multiply(f32* sums, const f32* left, const f32* right) {
  u32 a[16];
#pragma unroll
  for (int at = 0; at < 16; at++) a[at] = rd_bitcast<u32>(left[at]);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (Rows % 64 == 0) return rd_multiply_in_fours<Columns>(sums, a, right);
#endif
#pragma unroll
  for (int e = 0; e < 4; e += 2)
#pragma unroll
    for (int c = 0; c < Columns / 8; c++) {
      const f32* own = right + (e * Columns + 8 * c) * 4 + threadIdx.x % 32;
      const auto b = [own](int fours) { return rd_bitcast<u32>(own[fours * 4 * Columns]); };
      rd_mma(sums + 4 * c, a[e + 8], a[e + 12], a[e + 9], a[e + 13], b(0), b(1));
      rd_mma(sums + 4 * c, a[e], a[e + 4], a[e + 1], a[e + 5], b(4), b(5));
      rd_mma(sums + 4 * c, a[e], a[e + 4], a[e + 1], a[e + 5], b(0), b(1));
    }
}
