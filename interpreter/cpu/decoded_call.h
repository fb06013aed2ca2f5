/* A short call whose operands have been resolved as far as they can be without its buffers and its pass. */
#ifndef WEFT_INTERPRETER_CPU_DECODED_CALL_H
#define WEFT_INTERPRETER_CPU_DECODED_CALL_H

#include "interpreter/abi/launch.h"
#include "kernels/cpu/move.h"

enum { MAX_DECODED_STEPS = 16, MAX_DECODED_OPERANDS = 32 };

/* What differs from one run to the next: the rank's own buffers, and how far the pass's slots lie from the first. */
typedef enum { BASE_INPUT, BASE_OUTPUT, BASE_SLOT, BASES } operand_base;

/* An operand's address is its base plus its offset. For one in a slot, the offset is its address in the first slot of
 * its arena. */
typedef struct {
  uintptr_t offset;
  operand_base base;
} operand_place;

typedef struct {
  instruction op;
  move data;           /* its `ends` are the operands of any step. The rest is of a move, whose flag each run sets */
  move_function mover; /* of a move */
} decoded_step;

/* A peer in whose slot a call writes, and the step that a wait for its credit is reported at. */
typedef struct {
  uint32_t rank, step;
} needed_credit;

/* Memory that a call writes in a peer's slot, by its address in the first. */
typedef struct {
  const char *at;
  uint64_t bytes;
} slot_write;

typedef struct {
  uint64_t signature; /* these two tell which item it was decoded from */
  uint32_t code_hash;
  bool is_decoded; /* or else that item is beyond the limits, and is interpreted */

  uint32_t credit_count, step_count, operand_count, write_count, sender_count;
  needed_credit credits[MAX_DECODED_OPERANDS];
  decoded_step steps[MAX_DECODED_STEPS];
  operand_place places[MAX_DECODED_OPERANDS];
  move_operand ends[MAX_DECODED_OPERANDS]; /* each run sets their `at` and `scalar` */
  slot_write writes[MAX_DECODED_OPERANDS];
  uint16_t senders[MAX_DECODED_OPERANDS]; /* the ranks whose packets or flags it waits for */
} decoded_call;

#endif
