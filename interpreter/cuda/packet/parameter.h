/* A small call, decoded by the host and passed whole in the kernel's parameter, so that it waits for no load of code.
 *
 * It is one pass of a program whose only instructions are moves of packets. Data never changes its place within a
 * chunk, so a thread runs a whole lane on its own 8 bytes of every chunk, and meets no other thread on the way.
 *
 *     words:  move, sources, destinations, move, ...
 *
 * A source holds the rank that writes it, and its offset in the half. A destination is its address in half 0. */
#ifndef WEFT_INTERPRETER_CUDA_PACKET_PARAMETER_H
#define WEFT_INTERPRETER_CUDA_PACKET_PARAMETER_H

#include "interpreter/abi/control.h"

enum {
  WARP_THREADS = 32,
  MAX_PACKET_RANKS = 32,
  MAX_PACKET_LANES = 16,
  MAX_PACKET_THREADS = 512,
  FEW_WORDS = 96,
  MANY_WORDS = 480
};
enum { PACKET_KERNEL_LAST = 1, PACKET_KERNEL_SCALES = 2, PACKET_KERNEL_DIVIDES = 4, NO_PLACE = 255 };

/* At most one source and one destination are in user buffers. That source has a place in the list, where another stands
 * in for it, unless it is the only one. */
typedef struct {
  const char *input;
  char *output;
  uint32_t input_bytes, output_bytes; /* that exist */
  uint32_t step;
  uint8_t sources, destinations, input_place, flags;
} packet_move;

enum { MOVE_WORDS = sizeof(packet_move) / sizeof(uint64_t) };

typedef struct {
  char *arena;
  char *const *arenas;
  uint64_t half_bytes, signature;
  uint32_t bytes; /* of a chunk */
  uint32_t rank, ranks, max_blocks;
  uint64_t scalar;
  uint8_t type, reduction, divisor;
  bool scales;
  uint16_t lane_starts[MAX_PACKET_LANES];
  host_report *report;
  uint64_t packet_bytes, timeout_ns;
  uint32_t program;
  uint16_t lanes, word_count;
  uint32_t blocks, row_threads;
} packet_header;

/* A kernel takes as many of the words as it is made for. */
typedef struct {
  packet_header header;
  uint64_t words[MANY_WORDS];
} packet_parameter;

typedef enum {
  PACKET_KERNEL_F32,
  PACKET_KERNEL_F16,
  PACKET_KERNEL_BF16,
  PACKET_KERNEL_ANY,
  PACKET_KERNEL_KINDS
} packet_arithmetic;

SHARED_INLINE packet_arithmetic arithmetic_of(const packet_header *h) {
  if (h->reduction != REDUCE_SUM || h->scales) return PACKET_KERNEL_ANY;
  return h->type == TYPE_F32    ? PACKET_KERNEL_F32
         : h->type == TYPE_F16  ? PACKET_KERNEL_F16
         : h->type == TYPE_BF16 ? PACKET_KERNEL_BF16
                                : PACKET_KERNEL_ANY;
}

#endif
