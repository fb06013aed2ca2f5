/* Short calls on the CPU take turns among CALL_SLOTS slots, as short sends do, and not between the arena's two halves.
 *
 * With two halves, a rank that only sends needs a credit from its receiver for every second call, and a cache line
 * takes longer to go there and back than a short call does. With the slots it can be many passes ahead. The rule is
 * that of the halves: nobody touches a slot in pass n before its owner has finished pass n - CALL_SLOTS. */
#ifndef WEFT_INTERPRETER_CPU_CALL_SLOTS_H
#define WEFT_INTERPRETER_CPU_CALL_SLOTS_H

#include "interpreter/cpu/primitives.h"
#include "interpreter/protocol/passes.h"

/* How far the slot of a pass lies from an arena's first. */
static inline uint64_t call_slot_offset(uint64_t pass) { return pass % CALL_SLOTS * sizeof(call_slot); }

static inline char *call_slot_at(char *arena, uint64_t pass) {
  return (char *)control_of(arena)->call_slots + call_slot_offset(pass);
}

/* What stands for the halves of an arena in one pass of an item. */
static inline char *halves_for(const work_item *item, char *arena, uint64_t pass) {
  return item->uses_call_slot ? call_slot_at(arena, pass) : halves_of(arena);
}

/* A writer has the slot of so many passes later brought to its core, and needs the credit for that one too. */
enum { SLOTS_CLAIMED_AHEAD = 2 };

/* The pass for whose half a credit is also one for the slot of `pass`. */
static inline uint64_t credited_pass_of_slot(uint64_t pass) {
  enum { HALVES = 2, FURTHER_AHEAD = CALL_SLOTS - HALVES - SLOTS_CLAIMED_AHEAD };
  return minus_or_zero(count_of_pass(pass), FURTHER_AHEAD);
}

/* The same for whichever memory the item uses. */
static inline uint64_t credited_pass(const work_item *item, uint64_t pass) {
  return item->uses_call_slot ? credited_pass_of_slot(pass) : pass;
}

static inline void prefetch_for_writing(const char *at) {
#ifdef __x86_64__
  /* Without a flag for this instruction, the compiler would prefetch for reading. */
  __asm__ volatile("prefetchw %0" : : "m"(*at));
#else
  __builtin_prefetch(at, 1);
#endif
}

/* Follows a write to a peer's slot. Short calls tend to come in runs that write the same places, and a store that must
 * first take its cache line from the peer's core holds up all that follows it. */
static inline void claim_later_slot(const char *in_first_slot, uint64_t bytes, uint64_t pass) {
  enum { CPU_LINE_BYTES = 64, MAX_CLAIMED_BYTES = 8 * CPU_LINE_BYTES };
  const char *later = in_first_slot + call_slot_offset(pass + SLOTS_CLAIMED_AHEAD);
  for (uint64_t offset = 0; offset < min_u64(bytes, MAX_CLAIMED_BYTES); offset += CPU_LINE_BYTES)
    prefetch_for_writing(later + offset);
}

/* Comes before every pass is opened, short or not. The slot of the pass before is cleared if flags will have started
 * over by its next turn. The store that opens the pass releases the zeroes. */
static inline void clear_call_slot_if_flags_repeat(control_block *control, uint64_t opened) {
  uint64_t finished = opened - 1;
  if ((finished + CALL_SLOTS) % FLAG_PERIOD < CALL_SLOTS)
    clear_packets(control->call_slots[finished % CALL_SLOTS].packets, CALL_SLOT_PACKET_BYTES);
}

/* A rank that runs so far ahead overwrites its stamps in the arenas of its peers. So it also keeps them in its own, for
 * longer. They publish no data, so they are written and read relaxed. */
static inline void keep_stamp(control_block *control, uint64_t signature, uint64_t first_pass) {
  ordered_store(&control->kept_stamps[first_pass % KEPT_STAMPS], call_stamp(signature, first_pass), ORDER_RELAXED);
}

/* Returns the lowest rank whose kept stamp says that it began another call at the same pass, or NONE. */
static inline uint32_t find_disagreeing_kept_stamp(const launch *work, uint64_t signature, uint64_t first_pass) {
  uint64_t own = call_stamp(signature, first_pass);
  for (uint32_t rank = 0; rank < work->ranks; rank++) {
    const uint64_t *kept = &control_of(work->arenas[rank])->kept_stamps[first_pass % KEPT_STAMPS];
    if (stamps_disagree(own, ordered_load(kept, ORDER_RELAXED))) return rank;
  }
  return NONE;
}

#endif
