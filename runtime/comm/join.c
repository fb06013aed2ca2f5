/* The ways to join by a unique id: with one in hand, through a caller's all-gather, by splitting and by shrinking. */
#include <string.h>

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/comm/comm.h"

_Static_assert(sizeof(meeting_point) <= sizeof(weft_unique_id), "the id holds the meeting point");

static status make_id(const weft_comm_options *given, weft_unique_id *id) {
  weft_comm_options options;
  meeting_point where;
  REQUIRE(id);
  TRY(comm_read_options(given, 1, &options));
  TRY(rendezvous_start((uint64_t)(options.timeout_seconds * 1e9), &where));
  *id = (weft_unique_id){{0}};
  memcpy(id, &where, sizeof where);
  return OK;
}

weft_status weft_get_unique_id(weft_unique_id *id) { return to_public(make_id(NULL, id)); }

weft_status weft_comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options,
                             weft_comm **comm) {
  return to_public(member_create(id, rank, ranks, options, NULL, comm));
}

/* A rank that could not make its id sends zeros. */
static status check_made(const weft_unique_id *id, uint32_t maker) {
  return id->bytes[0] ? OK : FAIL(ERROR_PEER, "rank %u could not make a unique id", maker);
}

static status create_with(arena *work, weft_allgather allgather, void *context, int rank, int ranks,
                          const weft_comm_options *options, weft_comm **comm) {
  weft_comm_options checked;
  weft_unique_id own = {{0}}, *all;
  REQUIRE(allgather);
  TRY(comm_read_options(options, ranks, &checked));
  TRY(ARENA_NEW(work, all, (size_t)ranks));
  status made = rank == 0 ? make_id(options, &own) : OK;
  int error = allgather(context, &own, all, sizeof own);
  TRY(made);
  if (error) return FAIL(ERROR_SYSTEM, "the all-gather callback returned %d", error);
  TRY(check_made(all, 0));
  return member_create(all, rank, ranks, options, NULL, comm);
}

weft_status weft_comm_create_with(weft_allgather allgather, void *context, int rank, int ranks,
                                  const weft_comm_options *options, weft_comm **comm) {
  arena work = {0};
  status result = create_with(&work, allgather, context, rank, ranks, options, comm);
  arena_free(&work);
  return to_public(result);
}

typedef struct {
  int color, key;
} wish;

static status split(arena *work, weft_comm *parent, wish own, const weft_comm_options *options, weft_comm **comm) {
  REQUIRE(comm);
  *comm = NULL;
  REQUIRE(parent);
  TRY(comm_check(parent));
  uint32_t rank = parent->launch.rank, leader = NONE;
  wish *wishes;
  weft_unique_id id = {{0}}, *ids;
  TRY(ARENA_NEW(work, wishes, parent->launch.ranks));
  TRY(ARENA_NEW(work, ids, parent->launch.ranks));
  TRY(parent->membership->allgather(parent, &own, wishes, sizeof own));
  int new_rank = 0, new_ranks = 0;
  for (uint32_t other = 0; own.color >= 0 && other < parent->launch.ranks; other++) {
    if (wishes[other].color != own.color) continue;
    leader = min_u32(leader, other);
    new_ranks++;
    new_rank += wishes[other].key < own.key || (wishes[other].key == own.key && other < rank);
  }
  if (!options) options = &parent->options;
  status made = leader == rank ? make_id(options, &id) : OK;
  TRY(parent->membership->allgather(parent, &id, ids, sizeof id));
  if (made != OK || leader == NONE) return made;
  TRY(check_made(&ids[leader], leader));
  return member_create(&ids[leader], new_rank, new_ranks, options, parent, comm);
}

weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_comm_options *options, weft_comm **comm) {
  arena work = {0};
  status result = split(&work, parent, (wish){color, key}, options, comm);
  arena_free(&work);
  return to_public(result);
}

static status shrink(weft_comm *parent, const int *excluded, int count, const weft_comm_options *options,
                     weft_comm **comm) {
  bool leaves[MAX_RANKS] = {0};
  REQUIRE(comm);
  *comm = NULL;
  REQUIRE(parent);
  if (count < 0 || (count && !excluded)) return FAIL(ERROR_ARGUMENT, "the list of %d excluded ranks cannot be", count);
  uint32_t rank = parent->launch.rank, ranks = parent->launch.ranks, leader = NONE, new_rank = 0, new_ranks = 0;
  for (int i = 0; i < count; i++) {
    if ((uint32_t)excluded[i] >= ranks)
      return FAIL(ERROR_ARGUMENT, "rank %d is not among the %u ranks", excluded[i], ranks);
    leaves[excluded[i]] = true;
  }
  if (leaves[rank]) return FAIL(ERROR_ARGUMENT, "rank %u is excluded, and so takes no part in shrinking", rank);
  for (uint32_t other = 0; other < ranks; other++) {
    if (leaves[other]) continue;
    leader = min_u32(leader, other);
    new_rank += other < rank;
    new_ranks++;
  }
  weft_unique_id id = {{0}};
  if (!options) options = &parent->options;
  status made = leader == rank ? make_id(options, &id) : OK;
  TRY(parent->membership->pass_id(parent, leader, new_ranks - 1, (uint32_t)hash_bytes((char *)leaves, ranks), &id));
  TRY(made);
  TRY(check_made(&id, leader));
  return member_create(&id, (int)new_rank, (int)new_ranks, options, parent, comm);
}

weft_status weft_comm_shrink(weft_comm *parent, const int *excluded, int excluded_count,
                             const weft_comm_options *options, weft_comm **comm) {
  return to_public(shrink(parent, excluded, excluded_count, options, comm));
}
