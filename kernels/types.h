/* Element types, operators, and the descriptions of moves, which both back ends carry out.
 *
 * A move is the one data primitive, and does the work of NCCL's reduceCopy: it reads its sources, reduces them in
 * order, and writes the result to each of its destinations. A description only points at memory, and its maker owns all
 * of it.
 *
 * Every combination rounds to the element type, unless the epilogue says otherwise. So both back ends give the same
 * bits, NaN payloads and the sign of a zero minimum or maximum aside. As in NCCL: integers wrap, min and max prefer a
 * number to a NaN, and fp8 saturates. */
#ifndef WEFT_KERNELS_TYPES_H
#define WEFT_KERNELS_TYPES_H

#include "support/common.h"

/* The values are those of weft_type, and so of ncclDataType_t. */
typedef enum {
  TYPE_I8,
  TYPE_U8,
  TYPE_I32,
  TYPE_U32,
  TYPE_I64,
  TYPE_U64,
  TYPE_F16,
  TYPE_F32,
  TYPE_F64,
  TYPE_BF16,
  TYPE_E4M3,
  TYPE_E5M2,
  TYPE_COUNT
} element_type;

/* How two elements combine. An average or a premultiplied sum is REDUCE_SUM with a reduction_epilogue. */
typedef enum { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN, REDUCE_COUNT } reduction;

/* The size of one element of an element_type. */
SHARED_INLINE uint32_t type_bytes(uint32_t type) {
  switch (type) {
  case TYPE_F16:
  case TYPE_BF16: return 2;
  case TYPE_I32:
  case TYPE_U32:
  case TYPE_F32: return 4;
  case TYPE_I64:
  case TYPE_U64:
  case TYPE_F64: return 8;
  default: return 1;
  }
}

SHARED_INLINE bool type_is_integer(uint32_t type) { return type <= TYPE_U64; }
SHARED_INLINE bool type_is_narrow_float(uint32_t type) { return type == TYPE_F16 || type >= TYPE_BF16; }

/* A value is scaled into this range before it is rounded to fp8. */
#define LARGEST_E4M3 448.0F

/* A vector is the widest access of a GPU thread, and the unit of a move's length. */
enum { VECTOR_BYTES = 16 };

enum { WARP_THREADS = 32 };

/* The GPU's kernels have loops of their own for the sums of the types that jobs use most. */
SHARED_INLINE bool type_has_inlined_sum(uint32_t type) {
  return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
}

/* A packet is a line of NCCL's LL protocol: four 32-bit fields, which are data, flag, data, flag. Its reader polls
 * until both flags have the value that it expects, so only each half has to be written atomically. */
enum { PACKET_BYTES = 16, PACKET_DATA_BYTES = 8, PACKET_EXPANSION = PACKET_BYTES / PACKET_DATA_BYTES };

/* A source or destination of a move.
 *
 * A user's buffer may end before the move does. The bytes from `valid` on are then at the same offset in `shadow`.
 * Where there is no shadow, they read as zero and are not written. */
typedef struct {
  char *at;
  uint32_t peer;   /* the rank that writes these packets, which is blamed if they do not come */
  uint8_t packets; /* 1 if `at` holds packets, and 0 if it holds plain data */
  bool scaled;     /* this source is raw input, which the epilogue multiplies by `scalar` as it is read */
  bool streamed;   /* a hint that the cache need not keep what is loaded or stored here */
  uint64_t valid;  /* how many bytes of data exist at `at` */
  char *shadow;    /* scratch memory that stands in for the rest, or NULL */
  uint64_t scalar; /* the bits of an integer, of a double for f64, or of a float for the other floating-point types */
} move_operand;

/* On the GPU, the scalar of a type narrower than float may instead have this bit set, and an element of that type in
 * its lowest bits. That is how a scalar arrives that the user keeps in device memory. */
#define SCALAR_IS_ELEMENT (UINT64_C(1) << 63)

/* What a sum does beyond adding. A zeroed one does nothing. Each back end scales a source as it is read, and divides
 * or rounds before the result is written. It is aligned so that it is one load. */
typedef struct __attribute__((aligned(4))) {
  uint16_t divisor; /* unless 0, it divides a sum over all ranks, which is of integers or `rounds_once` */
  bool scales;      /* raw input is multiplied by its owner's scalar; the ends that hold such input are `scaled` */
  bool rounds_once; /* a sum over all ranks of a narrow floating-point type is kept in floats until it is complete */
} reduction_epilogue;

SHARED_INLINE bool epilogue_is_empty(reduction_epilogue epilogue) {
  return !epilogue.divisor && !epilogue.scales && !epilogue.rounds_once;
}

/* The part of a call's epilogue that falls to one move. Only a move that completes a sum over all ranks ends it. */
SHARED_INLINE reduction_epilogue epilogue_of_move(reduction_epilogue epilogue, bool completes_sum) {
  if (!completes_sum) epilogue.divisor = 0;
  if (!completes_sum) epilogue.rounds_once = false;
  return epilogue;
}

/* What a sum that rounds once is multiplied by before that. */
SHARED_INLINE float factor_of_float_sum(reduction_epilogue epilogue) {
  return epilogue.divisor ? 1.0F / (float)epilogue.divisor : 1.0F;
}

/* Reduces at least one source, in order, and writes the result to every destination. */
typedef struct {
  const move_operand *ends; /* the sources, then the destinations */
  uint32_t sources, destinations;
  uint64_t bytes; /* of data, without the flags of packets; a multiple of VECTOR_BYTES */
  uint32_t type, reduction;
  reduction_epilogue epilogue; /* from epilogue_of_move */
  uint32_t flag;               /* that the packets of this pass carry, both those read and those written */
} move;

/* Moves of rows gather and scatter by index, through a table of links. A list is a range of that table. Its entry k is
 * the head of a chain, which names the rows of a buffer that belong to row k of the move. */
typedef struct {
  uint32_t row;  /* in the buffer, or NONE in the head of an empty chain */
  uint32_t next; /* the index of the chain's next link in the whole table, or NONE */
} row_link;

/* Set in a link's row if that row is in the buffer `second`. */
#define SECOND_ROWS UINT32_C(0x80000000)

/* The source or the destination of a move of rows. */
typedef struct {
  char *rows, *second; /* the two buffers that links can name */
  uint32_t list; /* where its list starts in the table. With NONE it is dense: the moved bytes lie from `rows` on */
} row_operand;

/* Moves a range of bytes of a sequence of rows. Row k of the sequence is the sum, in order, of chain k of the source,
 * or zero for an empty chain, and is written to every row in chain k of the destination. */
typedef struct {
  const row_link *table;
  row_operand from, to;
  uint64_t start, bytes; /* the range, which may begin and end inside a row */
  uint32_t row_bytes, type;
} row_move;

/* The address of the row that a link names. */
SHARED_INLINE char *row_address(const row_operand *end, uint32_t row, uint32_t row_bytes) {
  char *buffer = row & SECOND_ROWS ? end->second : end->rows;
  return buffer + (uint64_t)(row & ~SECOND_ROWS) * row_bytes;
}

/* The least work that a call can take: each byte of input is read once, and each byte of output written once. The
 * benchmark times it as a bound. */
typedef struct {
  const char *input;
  char *output;
  uint64_t input_bytes, output_bytes;
} memory_sweep;

#endif
