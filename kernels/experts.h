/* The four local stages of an exchange with experts, and the memory that they share. Two alltoalls lie between them:
 *
 *   dispatch:  pack tokens    allgather of the tallies    alltoall    unpack tokens
 *   combine:   pack results                               alltoall    sum results
 *
 * A *choice* is one element of topk_idx. A token goes to a rank in one *message*, which lists its choices there. Each
 * choice comes back as a row of its own. Both lie in the order of their tokens from the start of the pair's segment, so
 * an alltoall need move only as much of every segment as the fullest has.
 *
 *   message:  | the row, or its fp8 and their scales | a choice_address for each of the token's choices |
 *   tally:    | routing_fault | messages by rank | choices by rank | choices by expert |
 *   handle:   | the tallies of all ranks | by own choice, its returning row | by row to return, its expert's row |
 *
 * This header has the bookkeeping, which the back ends share. They count the choices and move the rows. */
#ifndef WEFT_KERNELS_EXPERTS_H
#define WEFT_KERNELS_EXPERTS_H

#include <math.h>
#include <string.h>

#include "kernels/types.h"

/* With fp8, so many columns share a scale. */
enum { SCALE_COLUMNS = 128 };

typedef struct {
  uint32_t *handle;
  char *segments; /* the alltoall's input when packing, and its output afterwards */
  char *tokens;   /* x, or in a combine y */
  union {
    const int64_t *choices;
    const float *weights;
  };
  char *rows;      /* [local experts, ranks * max_tokens, hidden] */
  float *scales;   /* [local experts, groups of columns, ranks * max_tokens] */
  int32_t *counts; /* [local experts] */
  uint32_t token_count, max_tokens, experts, hidden;
  uint16_t top_k, ranks, rank;
  uint8_t type;
  uint8_t as_fp8 : 1, rounds_scales : 1;
} expert_operands;

/* ---- Sizes. */

SHARED_INLINE uint32_t local_experts(const expert_operands *op) { return op->experts / op->ranks; }
SHARED_INLINE uint32_t rows_of_expert(const expert_operands *op) { return op->ranks * op->max_tokens; }
SHARED_INLINE uint32_t scale_groups(const expert_operands *op) {
  return (uint32_t)divide_up(op->hidden, SCALE_COLUMNS);
}
SHARED_INLINE uint64_t token_bytes(const expert_operands *op) { return (uint64_t)op->hidden * type_bytes(op->type); }
SHARED_INLINE uint64_t result_bytes(const expert_operands *op) { return round_up(token_bytes(op), VECTOR_BYTES); }

/* The most rows that return from one rank to another. */
SHARED_INLINE uint32_t max_results(const expert_operands *op) {
  return op->max_tokens * min_u32(op->top_k, local_experts(op));
}

/* ---- Messages. */

typedef struct {
  uint32_t expert; /* or NONE, if the choice is not for the message's rank */
  uint32_t row;    /* among those that the source sends to the expert */
  uint32_t result; /* among the rows that return to the source from this rank */
} choice_address;

SHARED_INLINE uint64_t scales_offset(const expert_operands *op) { return round_up(op->hidden, VECTOR_BYTES); }

SHARED_INLINE uint64_t addresses_offset(const expert_operands *op) {
  return op->as_fp8 ? scales_offset(op) + scale_groups(op) * sizeof(float) : result_bytes(op);
}

SHARED_INLINE uint64_t message_bytes(const expert_operands *op) {
  return round_up(addresses_offset(op) + op->top_k * sizeof(choice_address), VECTOR_BYTES);
}

SHARED_INLINE char *message_at(const expert_operands *op, uint32_t rank, uint32_t index) {
  return op->segments + ((uint64_t)rank * op->max_tokens + index) * message_bytes(op);
}

/* ---- The handle. */

typedef enum { ROUTING_IS_GOOD, ROUTING_BAD_EXPERT, ROUTING_TOO_MANY_TOKENS, ROUTING_OVERFLOW } routing_verdict;

/* It is all 32-bit words, so that a handle needs no greater alignment. */
typedef struct {
  uint32_t verdict, rank;
  uint32_t token, position; /* of a bad choice */
  uint32_t value[2];        /* the low and high word of that choice, of the tokens, or of the expert that overflows */
  uint32_t limit;           /* which that passes */
} routing_fault;

enum { FAULT_WORDS = sizeof(routing_fault) / sizeof(uint32_t) };

SHARED_INLINE uint32_t tally_words(const expert_operands *op) {
  return (uint32_t)round_up(FAULT_WORDS + 2U * op->ranks + op->experts, VECTOR_BYTES / sizeof(uint32_t));
}

SHARED_INLINE uint32_t *tally_of(const expert_operands *op, uint32_t source) {
  return op->handle + (uint64_t)source * tally_words(op);
}

SHARED_INLINE uint32_t *messages_by_rank(const expert_operands *op, uint32_t source) {
  return tally_of(op, source) + FAULT_WORDS;
}

SHARED_INLINE uint32_t *choices_by_rank(const expert_operands *op, uint32_t source) {
  return messages_by_rank(op, source) + op->ranks;
}

SHARED_INLINE uint32_t *choices_by_expert(const expert_operands *op, uint32_t source) {
  return choices_by_rank(op, source) + op->ranks;
}

SHARED_INLINE uint32_t max_choices(const expert_operands *op) { return op->max_tokens * op->top_k; }
SHARED_INLINE uint32_t all_results(const expert_operands *op) { return op->ranks * max_results(op); }
SHARED_INLINE uint32_t *returning_rows(const expert_operands *op) { return tally_of(op, op->ranks); }
SHARED_INLINE uint32_t *rows_to_return(const expert_operands *op) { return returning_rows(op) + max_choices(op); }

SHARED_INLINE uint64_t handle_words(const expert_operands *op) {
  return (uint64_t)op->ranks * tally_words(op) + max_choices(op) + all_results(op);
}

/* ---- Packing tokens. */

/* A rank that has too many tokens sends none, but still takes part, so that all ranks learn of the fault. */
SHARED_INLINE uint32_t sent_tokens(const expert_operands *op) {
  return op->token_count <= op->max_tokens ? op->token_count : 0;
}

/* The expert of a choice, or NONE if it sends nothing. */
SHARED_INLINE uint32_t expert_of(const expert_operands *op, uint32_t choice) {
  const uint64_t named = (uint64_t)op->choices[choice];
  return named < op->experts ? (uint32_t)named : NONE;
}

SHARED_INLINE bool is_bad_choice(const expert_operands *op, uint32_t choice) {
  return expert_of(op, choice) == NONE && op->choices[choice] != -1;
}

SHARED_INLINE bool is_expert_of_rank(const expert_operands *op, uint32_t expert, uint32_t rank) {
  return expert - rank * local_experts(op) < local_experts(op);
}

SHARED_INLINE routing_fault fault_of(routing_verdict verdict, uint32_t rank, uint64_t value, uint32_t limit) {
  routing_fault fault = {
      .verdict = (uint32_t)verdict, .rank = rank, .value = {(uint32_t)value, (uint32_t)(value >> 32)}, .limit = limit};
  return fault;
}

/* The one fault that the host can know of. */
SHARED_INLINE routing_fault fault_of_tokens(const expert_operands *op) {
  const routing_verdict verdict = op->token_count > op->max_tokens ? ROUTING_TOO_MANY_TOKENS : ROUTING_IS_GOOD;
  return fault_of(verdict, op->rank, op->token_count, op->max_tokens);
}

/* Begins the rank's own tally. `first_bad` is its first bad choice, or NONE. */
SHARED_INLINE void tally_own_fault(const expert_operands *op, uint32_t first_bad) {
  routing_fault fault = fault_of_tokens(op);
  if (first_bad != NONE) {
    fault = fault_of(ROUTING_BAD_EXPERT, op->rank, (uint64_t)op->choices[first_bad], op->experts);
    fault.token = first_bad / op->top_k;
    fault.position = first_bad % op->top_k;
  }
  *(routing_fault *)tally_of(op, op->rank) = fault;
}

/* Whether a choice is the first of its token that goes to the rank. */
SHARED_INLINE bool opens_message(const expert_operands *op, uint32_t choice, uint32_t rank) {
  for (uint32_t earlier = choice - choice % op->top_k; earlier < choice; earlier++)
    if (is_expert_of_rank(op, expert_of(op, earlier), rank)) return false;
  return true;
}

/* Of some choices of this rank, how many go to one expert, how many to that expert's rank, and in how many messages. */
typedef struct {
  uint32_t to_expert, to_rank, messages;
} choice_counts;

/* Lists a choice in its message and in the handle. `earlier` counts the choices before it. Returns the message if the
 * caller is to put the token's row into it, and else NULL. */
SHARED_INLINE char *address_choice(const expert_operands *op, uint32_t choice, choice_counts earlier) {
  const uint32_t expert = expert_of(op, choice), rank = expert / local_experts(op);
  const uint32_t position = choice % op->top_k;
  const bool is_first = opens_message(op, choice, rank);
  char *message = message_at(op, rank, is_first ? earlier.messages : earlier.messages - 1);

  choice_address *addresses = (choice_address *)(message + addresses_offset(op));
  const choice_address own = {.expert = expert, .row = earlier.to_expert, .result = earlier.to_rank};
  addresses[position] = own;
  returning_rows(op)[choice] = rank * max_results(op) + earlier.to_rank;
  if (!is_first) return NULL;

  for (uint32_t other = 0; other < op->top_k; other++)
    if (!is_expert_of_rank(op, expert_of(op, choice - position + other), rank)) addresses[other].expert = NONE;
  return message;
}

/* An fp8 is a value times `factor`, and stands for itself times `scale`. */
typedef struct {
  float factor, scale;
} fp8_scaling;

/* `largest` is the greatest magnitude in a group of columns. */
SHARED_INLINE fp8_scaling scaling_of_group(const expert_operands *op, float largest) {
  const uint32_t mantissa = (1U << 23) - 1;
  const float floored = fmaxf(largest, 1e-4F);
  fp8_scaling scaling = {.factor = LARGEST_E4M3 / floored, .scale = floored * (1.0F / LARGEST_E4M3)};
  if (!op->rounds_scales) return scaling;

  /* Any bit of the mantissa carries into the exponent, which raises the scale to a power of two. */
  uint32_t bits;
  memcpy(&bits, &scaling.scale, sizeof bits);
  bits = (bits + mantissa) & ~mantissa;
  memcpy(&scaling.scale, &bits, sizeof bits);
  scaling.factor = 1.0F / scaling.scale;
  return scaling;
}

/* ---- Once the tallies have been gathered. */

/* All faults are found by trying each source with each expert. */
SHARED_INLINE routing_fault routing_fault_at(const expert_operands *op, uint32_t source, uint32_t expert) {
  if (choices_by_expert(op, source)[expert] > op->max_tokens)
    return fault_of(ROUTING_OVERFLOW, source, expert, op->max_tokens);
  return expert ? fault_of(ROUTING_IS_GOOD, source, 0, 0) : *(const routing_fault *)tally_of(op, source);
}

/* The bytes that one of the ranks * ranks pairs has in its segment. */
SHARED_INLINE uint64_t bytes_of_pair(const expert_operands *op, bool is_dispatch, uint32_t pair) {
  const uint32_t source = pair / op->ranks, owner = pair % op->ranks;
  if (is_dispatch) return messages_by_rank(op, source)[owner] * message_bytes(op);
  return choices_by_rank(op, source)[owner] * result_bytes(op);
}

/* The rows that an expert has from the ranks below `source`. */
SHARED_INLINE uint32_t rows_before(const expert_operands *op, uint32_t expert, uint32_t source) {
  uint32_t rows = 0;
  for (uint32_t earlier = 0; earlier < source; earlier++) rows += choices_by_expert(op, earlier)[expert];
  return rows;
}

SHARED_INLINE int32_t count_of_local_expert(const expert_operands *op, uint32_t local) {
  return (int32_t)rows_before(op, op->rank * local_experts(op) + local, op->ranks);
}

/* Gives the row of `rows` that one choice in a message is for, or NONE, and notes it in the handle. */
SHARED_INLINE uint32_t receive_choice(const expert_operands *op, uint32_t source, const char *message,
                                      uint32_t position) {
  const choice_address address = ((const choice_address *)(message + addresses_offset(op)))[position];
  if (address.expert == NONE) return NONE;

  const uint32_t first_row = address.expert % local_experts(op) * rows_of_expert(op);
  const uint32_t row = first_row + rows_before(op, address.expert, source) + address.row;
  rows_to_return(op)[source * max_results(op) + address.result] = row;
  return row;
}

SHARED_INLINE uint64_t dispatched_bytes(const expert_operands *op) { return op->as_fp8 ? op->hidden : token_bytes(op); }

/* Copies one group's scale from a message to its place beside a row. */
SHARED_INLINE void receive_scale(const expert_operands *op, const char *message, uint32_t row, uint32_t group) {
  const uint64_t column = (uint64_t)(row / rows_of_expert(op)) * scale_groups(op) + group;
  op->scales[column * rows_of_expert(op) + row % rows_of_expert(op)] =
      ((const float *)(message + scales_offset(op)))[group];
}

/* ---- Combining. The handle is the caller's memory, so what it holds is kept within the buffers. */

SHARED_INLINE uint32_t results_for(const expert_operands *op, uint32_t source) {
  return min_u32(choices_by_rank(op, source)[op->rank], max_results(op));
}

SHARED_INLINE char *result_at(const expert_operands *op, uint32_t result) {
  return op->segments + result * result_bytes(op);
}

/* The expert's row that goes into a place of the segments. */
SHARED_INLINE const char *row_to_return(const expert_operands *op, uint32_t result) {
  const uint32_t last_row = local_experts(op) * rows_of_expert(op) - 1;
  return op->rows + min_u32(rows_to_return(op)[result], last_row) * token_bytes(op);
}

/* The row that has come back for a choice, or NULL. */
SHARED_INLINE const char *returned_row(const expert_operands *op, uint32_t choice) {
  const uint32_t result = returning_rows(op)[choice];
  return result < all_results(op) ? result_at(op, result) : NULL;
}

#endif
