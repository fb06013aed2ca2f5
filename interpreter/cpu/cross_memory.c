/* Moves whose operands lie in the plain buffers of other processes. Those are not mapped here, so the operating system
 * copies from and to them, by Linux's cross-memory attach. A move is done a piece at a time: its foreign sources are
 * fetched, the piece runs as an ordinary move, and its result is copied to the foreign destinations. */
#include <errno.h>
#include <sys/uio.h>

#include "interpreter/cpu/machine.h"

/* A piece of a move, and the move of local memory that stands for it. */
typedef struct {
  machine *self;
  const move *whole;
  uint64_t offset;
  move local;
  move_operand ends[MAX_OPERANDS + 1]; /* of `local`; the bounce buffer may be one more destination */
  char *spare;                         /* the part of the bounce buffer that is still free */
} piece;

/* An operand of the whole move, cut to the piece. */
static move_operand operand_in(const piece *part, uint32_t index) {
  move_operand end = part->whole->ends[index];
  end.valid = min_u64(part->local.bytes, minus_or_zero(end.valid, part->offset));
  end.at += part->offset;
  if (end.shadow) end.shadow += part->offset;
  return end;
}

static uint32_t operand_count(const move *work) { return work->sources + work->destinations; }
static bool is_copy(const move *work) { return work->sources == 1 && !work->ends[0].scaled; }

/* Copies the piece of a foreign operand from or to local memory. One system call moves at most 2 GiB. */
static bool copy_across(const piece *part, uint32_t index, char *local) {
  move_operand end = operand_in(part, index);
  uint32_t owner = real_rank(part->self->item, first_operand(part->self->at)[index].operand.rank);
  pid_t process = part->self->space->processes[owner];

  for (uint64_t done = 0; done < end.valid;) {
    struct iovec here = {.iov_base = local + done, .iov_len = end.valid - done};
    struct iovec there = {.iov_base = end.at - FOREIGN_ADDRESS + done, .iov_len = end.valid - done};
    ssize_t copied = index < part->whole->sources ? process_vm_readv(process, &here, 1, &there, 1, 0)
                                                  : process_vm_writev(process, &here, 1, &there, 1, 0);
    if (copied <= 0) return give_up_on_copy(part->self, owner, errno);
    done += (uint64_t)copied;
  }
  return true;
}

/* A local destination that takes at least so many bytes of the piece, or NULL. */
static char *local_destination(const piece *part, uint64_t bytes) {
  for (uint32_t i = part->whole->sources; i < operand_count(part->whole); i++) {
    move_operand end = operand_in(part, i);
    if (!is_foreign(end.at) && end.valid >= bytes) return end.at;
  }
  return NULL;
}

static char *take_bounce(piece *part) {
  char *taken = part->spare;
  part->spare += part->local.bytes;
  return taken;
}

/* A copy fetches straight into a destination. */
static bool fetch_sources(piece *part) {
  for (uint32_t i = 0; i < part->whole->sources; i++) {
    move_operand *source = &part->ends[i];
    *source = operand_in(part, i);
    if (!is_foreign(source->at)) continue;

    source->at = is_copy(part->whole) ? local_destination(part, source->valid) : NULL;
    if (!source->at) source->at = take_bounce(part);
    if (!copy_across(part, i, source->at)) return false;
  }
  return true;
}

static void add_destination(piece *part, move_operand end) {
  part->ends[operand_count(&part->local)] = end;
  part->local.destinations++;
}

/* Returns local memory that will hold what the foreign destinations need, or NULL if they need nothing. Only where the
 * move has none anyway does the bounce buffer become a destination. */
static char *place_result(piece *part) {
  uint64_t needed = 0;
  for (uint32_t i = part->whole->sources; i < operand_count(part->whole); i++)
    if (is_foreign(part->whole->ends[i].at)) needed = max_u64(needed, operand_in(part, i).valid);
  if (!needed) return NULL;
  if (is_copy(part->whole) && part->ends[0].valid >= needed) return part->ends[0].at;

  char *result = local_destination(part, needed);
  if (result) return result;
  result = take_bounce(part);
  add_destination(part, (move_operand){.at = result, .valid = part->local.bytes});
  return result;
}

/* Of a foreign destination, the local move writes only the shadow, which lies in an arena. */
static void add_destinations(piece *part) {
  for (uint32_t i = part->whole->sources; i < operand_count(part->whole); i++) {
    move_operand end = operand_in(part, i);
    if (!is_foreign(end.at))
      add_destination(part, end);
    else if (end.shadow && end.valid < part->local.bytes)
      add_destination(part, (move_operand){.at = end.shadow, .valid = part->local.bytes});
  }
}

static bool move_piece(piece *part) {
  if (!fetch_sources(part)) return false;
  char *result = place_result(part);
  add_destinations(part);

  /* It has no packets, and so never waits. */
  if (part->local.destinations) cpu_move(part->self->space->math, &part->local, NULL);

  for (uint32_t i = part->whole->sources; i < operand_count(part->whole); i++)
    if (is_foreign(part->whole->ends[i].at) && !copy_across(part, i, result)) return false;
  return true;
}

/* Whether the move is a single copy by the operating system, with no use for the bounce buffer. */
static bool is_single_copy(const move *whole) {
  if (!is_copy(whole) || whole->destinations != 1) return false;

  const move_operand *foreign = &whole->ends[is_foreign(whole->ends[0].at) ? 0 : 1];
  const move_operand *other = &whole->ends[is_foreign(whole->ends[0].at) ? 1 : 0];
  return !is_foreign(other->at) && other->valid >= min_u64(foreign->valid, whole->bytes);
}

/* The bounce buffer must have room for each foreign source and for the result. */
static uint64_t piece_bytes(const move *whole) {
  if (is_single_copy(whole)) return whole->bytes;

  uint32_t places = 1;
  for (uint32_t i = 0; i < whole->sources; i++) places += is_foreign(whole->ends[i].at);
  return (uint64_t)BOUNCE_BYTES / places / LINE_BYTES * LINE_BYTES;
}

bool move_across_processes(machine *self, const move *whole) {
  piece part;
  part.self = self;
  part.whole = whole;
  uint64_t longest = piece_bytes(whole);

  for (part.offset = 0; part.offset < whole->bytes; part.offset += longest) {
    part.local = *whole;
    part.local.ends = part.ends;
    part.local.destinations = 0;
    part.local.bytes = min_u64(longest, whole->bytes - part.offset);
    part.spare = self->space->bounce;
    if (!move_piece(&part)) return false;
  }
  return true;
}
