/* A small call, decoded by the host and passed whole in the kernel's parameter, so that it waits for no load of code.
 *
 * It is one pass of a program whose only instructions are moves of packets. Data never changes its place within a
 * chunk, so a thread runs a whole lane on its own 8 bytes of every chunk, and meets no other thread on the way.
 *
 *     words:  move, sources, destinations, move, ...
 *
 * A source holds the rank that writes it, and its offset in the half. A destination is its address in half 0. */
#ifndef WEFT_INTERPRETER_EXPRESS_H
#define WEFT_INTERPRETER_EXPRESS_H

#include "interpreter/control.h"

enum {
  WARP_THREADS = 32,
  EXPRESS_RANKS = 32,
  EXPRESS_LANES = 16,
  EXPRESS_THREADS = 512,
  FEW_WORDS = 96,
  MANY_WORDS = 480
};
enum { EXPRESS_LAST = 1, EXPRESS_SCALES = 2, EXPRESS_DIVIDES = 4, NO_PLACE = 255 };

/* At most one source and one destination are in user buffers. That source has a place in the list, where another stands
 * in for it, unless it is the only one. */
typedef struct {
  const char *input;
  char *output;
  uint32_t input_bytes, output_bytes; /* that exist */
  uint32_t step;
  uint8_t sources, destinations, input_place, flags;
} express_move;

enum { MOVE_WORDS = sizeof(express_move) / sizeof(uint64_t) };

typedef struct {
  char *arena;
  char *const *arenas;
  uint64_t half_bytes, signature;
  uint32_t bytes; /* of a chunk */
  uint32_t rank, ranks, most_blocks;
  uint64_t scalar;
  uint8_t type, reduction, divisor;
  bool scales;
  uint16_t lane_starts[EXPRESS_LANES];
  host_report *report;
  uint64_t packet_bytes, timeout_ns;
  uint32_t program;
  uint16_t lanes, word_count;
  uint32_t blocks, row_threads;
} express_header;

/* A kernel takes as many of the words as it is made for. */
typedef struct {
  express_header header;
  uint64_t words[MANY_WORDS];
} express_launch;

typedef enum { EXPRESS_F32, EXPRESS_F16, EXPRESS_BF16, EXPRESS_ANY, EXPRESS_KINDS } express_arithmetic;

SHARED_INLINE express_arithmetic arithmetic_of(const express_header *h) {
  if (h->reduction != REDUCE_SUM || h->scales) return EXPRESS_ANY;
  return h->type == TYPE_F32    ? EXPRESS_F32
         : h->type == TYPE_F16  ? EXPRESS_F16
         : h->type == TYPE_BF16 ? EXPRESS_BF16
                                : EXPRESS_ANY;
}

#endif
