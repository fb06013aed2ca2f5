/* Entries. A call that may touch the buffers of peers begins with an entry from every rank to every rank of its host.
 * An entry says that its writer is inside the call, and where the reader finds its buffers. See entry_mode in
 * abi/launch.h. */
#ifndef WEFT_INTERPRETER_PROTOCOL_ENTRIES_H
#define WEFT_INTERPRETER_PROTOCOL_ENTRIES_H

#include "interpreter/protocol/passes.h"

/* An entry's mode is added to the call's signature, so that one word compares both. */
PROTOCOL uint64_t entry_signature(const work_item *item) { return item->own.signature + item->entry_mode; }

/* The entry that a rank gives to `reader`. */
PROTOCOL entry_record entry_for(const work_item *item, uint32_t reader) {
  entry_record entry = item->own;
  if (item->shifts[0]) entry.input += item->shifts[0][reader];
  if (item->shifts[1]) entry.output += item->shifts[1][reader];
  entry.signature = entry_signature(item);
  return entry;
}

typedef enum {
  ENTRY_AGREES,
  ENTRY_DECLINES,  /* it is of the same call in another mode, so all ranks run the fallback */
  ENTRY_DISAGREES, /* it is of another call */
} entry_verdict;

PROTOCOL entry_verdict judge_entry(const work_item *item, uint64_t signature) {
  uint64_t mode = signature - item->own.signature;
  if (mode == item->entry_mode) return ENTRY_AGREES;
  return mode < ENTRY_MODES && item->has_fallback ? ENTRY_DECLINES : ENTRY_DISAGREES;
}

/* Where an entry lies, and the flag of its packets. */
typedef struct {
  char *at;
  uint32_t flag;
} entry_place;

/* The entries of a call that runs alone lie in the control block of the reader's arena. */
PROTOCOL entry_place lone_entry_place(char *arena, uint32_t writer, uint64_t pass) {
  entry_place place = {.at = state_in(arena, writer)->entries[pass % 2], .flag = (uint32_t)pass};
  return place;
}

/* A group has many calls in one pass, so a member's entries lie among its packets. */
PROTOCOL entry_place entry_place_of(const work_item *item, char *arena, uint32_t writer, uint64_t pass) {
  if (!item->is_member) return lone_entry_place(arena, writer, pass);

  char *flags = half_of(item, halves_of(arena), pass) + item->flags_start;
  entry_place place = {.at = flags - (size_t)(writer + 1) * ENTRY_BYTES, .flag = pass_flag(item->own.signature, pass)};
  return place;
}

/* The caller must have the reader's credit for the pass. Packets need no order of their own. What releases the buffers
 * is the end of the work before the launch, or the fence in open_next_pass. */
PROTOCOL void post_entry(entry_place place, entry_record entry) {
  const uint64_t words[ENTRY_PACKETS] = {(uintptr_t)entry.input, (uintptr_t)entry.output, entry.scalar,
                                         entry.signature};
  store_entry_packets(place.at, words, place.flag);
}

/* Gives `reader` this rank's entry for the item. */
PROTOCOL void post_own_entry(const launch *work, const work_item *item, uint32_t reader, uint64_t pass) {
  post_entry(entry_place_of(item, arena_of(work, reader), work->rank, pass), entry_for(item, reader));
}

/* Returns whether the entry has come. If it has not, `entry` means nothing. */
PROTOCOL bool load_entry(entry_place place, entry_record *entry) {
  uint64_t words[ENTRY_PACKETS];
  bool has_come = load_entry_packets(place.at, words, place.flag);

  entry->input = (char *)words[0];  /* NOLINT(performance-no-int-to-ptr): an address travels as a word */
  entry->output = (char *)words[1]; /* NOLINT(performance-no-int-to-ptr) */
  entry->scalar = words[2];
  entry->signature = words[3];
  return has_come;
}

PROTOCOL_WAIT bool await_entry(entry_place place, uint32_t writer, entry_record *entry, spin_wait *wait) {
  SPIN_UNTIL(load_entry(place, entry), wait, &writer);
  return true;
}

/* Notes where a peer's buffers are, and judges its entry. */
PROTOCOL entry_verdict take_entry(const work_item *item, const entry_record *entry, peer_view *peer) {
  peer->input = entry->input;
  peer->output = entry->output;
  peer->scalar = entry->scalar;
  return judge_entry(item, entry->signature);
}

#endif
