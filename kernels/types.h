/* Element types, operators, and the description of a move that both back ends carry out.
 *
 * Every combination rounds to the element type, so both back ends give the same bits, NaN payloads and the sign of a
 * zero minimum or maximum aside. As in NCCL: integers wrap, min and max prefer a number to a NaN, and fp8 saturates. */
#ifndef WEFT_KERNELS_TYPES_H
#define WEFT_KERNELS_TYPES_H

#include "support/common.h"

/* The values are those of weft_type. */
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

typedef enum { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN, REDUCE_COUNT } reduction;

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

/* A packet is four 32-bit words: data, flag, data, flag. Only each half need be written at once. */
enum { VECTOR_BYTES = 16, PACKET_BYTES = 16, PACKET_DATA_BYTES = 8 };

/* A source or destination. */
typedef struct {
  char *at;
  uint32_t peer; /* who writes these packets */
  uint8_t packets;
  bool scaled;    /* multiply by `scalar` on reading */
  uint64_t valid; /* bytes that exist at `at`; the rest are at the same offset in `shadow`, or nowhere */
  char *shadow;
  uint64_t scalar; /* an integer, a double for f64, and a float for the narrower types */
} move_end;

/* On the GPU, a scalar of a narrow floating-point type may instead be this, with an element in its lowest bits. */
#define SCALAR_IS_ELEMENT (UINT64_C(1) << 63)

/* What an average or a premultiplied sum does beyond adding. A zeroed one does nothing. */
typedef struct {
  uint16_t divisor; /* unless 0, it divides an integer sum over all ranks */
  bool scales;      /* raw input is multiplied by its owner's scalar as it is read */
} reduction_epilogue;

/* The part of a call's epilogue that falls to one move: only a move that completes a sum over all ranks divides. */
SHARED_INLINE reduction_epilogue epilogue_of_move(reduction_epilogue epilogue, bool completes_sum) {
  if (!completes_sum) epilogue.divisor = 0;
  return epilogue;
}

typedef struct {
  const move_end *ends; /* the sources, then the destinations */
  uint32_t sources, destinations;
  uint64_t bytes; /* of data; a multiple of VECTOR_BYTES */
  uint32_t type, reduction;
  reduction_epilogue epilogue; /* from epilogue_of_move */
  uint32_t flag;               /* of this pass's packets */
} move;

/* A list of rows. Its entry k starts a chain, which goes on at `next` of the whole table. */
typedef struct {
  uint32_t row, next; /* either may be NONE */
} row_link;

#define SECOND_ROWS UINT32_C(0x80000000) /* in a link's row: it is one of `second` */

typedef struct {
  char *rows, *second;
  uint32_t list; /* where it starts in the table; with NONE, the moved bytes follow each other from `rows` on */
} row_end;

/* Moves a range of a sequence of rows. Row k of it is the sum, in order, of chain k of the source, or zero for an empty
 * chain, and is written to every row in chain k of the destination. */
typedef struct {
  const row_link *table;
  row_end from, to;
  uint64_t start, bytes;
  uint32_t row_bytes, type;
} row_move;

SHARED_INLINE char *row_address(const row_end *end, uint32_t row, uint32_t row_bytes) {
  return (row & SECOND_ROWS ? end->second : end->rows) + (uint64_t)(row & ~SECOND_ROWS) * row_bytes;
}

/* The least work that a call can take: each byte of input read once, and each of output written once. */
typedef struct {
  const char *input;
  char *output;
  uint64_t input_bytes, output_bytes;
} memory_sweep;

#endif
