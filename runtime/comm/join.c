/* The ways to join by a unique id: with one in hand, through a caller's all-gather, and by splitting, shrinking or
 * growing. Where the caller has no id, the lowest rank of the new communicator makes one and passes it on. */
#include <stdlib.h>
#include <string.h>

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/comm/bootstrap_rank.h"

_Static_assert(sizeof(rendezvous_address) <= sizeof(weft_unique_id), "the id holds the meeting point");

static void write_id(const rendezvous_address *where, weft_unique_id *id) {
  *id = (weft_unique_id){{0}};
  memcpy(id, where, sizeof *where);
}

status comm_fixed_id(const char *what, const char *address, weft_unique_id *id) {
  REQUIRE(id);
  endpoint parsed;
  TRY(endpoint_parse(what, address, &parsed));
  rendezvous_address where = rendezvous_fixed_address(parsed);
  write_id(&where, id);
  return OK;
}

static status make_id(const weft_comm_options *given, uint32_t maker, weft_unique_id *id) {
  REQUIRE(id);
  weft_comm_options options;
  TRY(comm_read_options(given, 1, &options));

  rendezvous_address where;
  TRY(rendezvous_start(options_lateness_limit_ns(&options), &where));
  where.maker = maker;
  write_id(&where, id);
  return OK;
}

weft_status weft_get_unique_id(weft_unique_id *id) { return to_public(make_id(NULL, 0, id)); }

status comm_make_id(const weft_comm *comm, weft_unique_id *id) { return make_id(&comm->options, comm->info.rank, id); }

void comm_release_id(const weft_unique_id *id) {
  rendezvous_address where;
  memcpy(&where, id, sizeof where);
  if (rendezvous_is_address(&where)) rendezvous_release(&where);
}

status comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options, cancellation cancel,
                   weft_comm **comm) {
  join_request request = {
      .id = id, .rank = rank, .ranks = ranks, .options = options, .cancel_meeting = cancel, .cancel_rest = cancel};
  return bootstrap_rank_create(&request, comm);
}

weft_status weft_comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options,
                             weft_comm **comm) {
  return to_public(comm_create(id, rank, ranks, options, (cancellation){0}, comm));
}

/* A rank that could not make its id still passes one on, of zeros, so that the others do not wait for it. */
static status check_made(const weft_unique_id *id, uint32_t maker) {
  return id->bytes[0] ? OK : FAIL(ERROR_PEER, "rank %u could not make a unique id", maker);
}

static status create_with(arena *work, weft_allgather allgather, void *context, int rank, int ranks,
                          const weft_comm_options *options, weft_comm **comm) {
  REQUIRE(allgather);
  weft_comm_options checked;
  weft_unique_id own = {{0}}, *all;
  TRY(comm_read_options(options, ranks, &checked));
  TRY(ARENA_NEW(work, all, (size_t)ranks));

  status made = rank == 0 ? make_id(options, 0, &own) : OK;
  int error = allgather(context, &own, all, sizeof own);
  TRY(made);
  if (error) {
    comm_release_id(&own);
    return FAIL(ERROR_SYSTEM, "the all-gather callback returned %d", error);
  }

  TRY(check_made(&all[0], 0));
  return comm_create(&all[0], rank, ranks, options, (cancellation){0}, comm);
}

weft_status weft_comm_create_with(weft_allgather allgather, void *context, int rank, int ranks,
                                  const weft_comm_options *options, weft_comm **comm) {
  arena work = {0};
  status result = create_with(&work, allgather, context, rank, ranks, options, comm);
  arena_free(&work);
  return to_public(result);
}

/* The communicator that a split, a shrink or a growth makes, and a rank's place in it. */
typedef struct {
  weft_comm *parent;
  const weft_comm_options *options;
  cancellation cancel; /* the caller's */
  rank_set members;    /* as the parent numbers them; empty if the rank is in no new communicator */
  int rank, ranks;
  const split_choice *choices; /* by the parent's rank; only in a split */
  bool has_gathered;           /* it begins with all-gathers over the parent, as a shrink does not */
  bool has_lost_member;        /* as the parent has found */

  /* In a shrink, the leader offers this id under this key. */
  weft_unique_id *offered_id;
  uint32_t key;
} child_comm;

static uint32_t leader_of(const child_comm *child) { return rank_set_next(&child->members, 0); }

/* Members are ordered by their keys, if they have any, and then as in the parent. */
static bool comes_before(const child_comm *child, uint32_t first, uint32_t second) {
  const split_choice *choices = child->choices;
  if (choices && choices[first].key != choices[second].key) return choices[first].key < choices[second].key;
  return first < second;
}

static uint32_t rank_in_child(const child_comm *child, uint32_t member) {
  uint32_t rank = 0;
  RANK_SET_EACH (other, &child->members) rank += comes_before(child, other, member);
  return rank;
}

static void add_member(child_comm *child, uint32_t member) {
  rank_set_add(&child->members, member);
  child->ranks++;
  if (comes_before(child, member, child->parent->info.rank)) child->rank++;
}

static status check_members(void *context) {
  child_comm *child = context;
  TRY(cancellation_check(child->cancel));

  status result = health_check_present(&child->parent->health, &child->members);
  if (result == OK && child->has_gathered) result = health_check_none_gave_up(&child->parent->health, &child->members);
  child->has_lost_member = result != OK;
  return result;
}

/* Until all members have met, only the parent can tell that one has gone. After that a member may be done, and destroy
 * the parent. */
static cancellation while_members_live(child_comm *child) {
  return (cancellation){.check = check_members, .context = child};
}

/* A follower whose connection has broken asks for the id again, when the leader may already count it as served. */
static status answer_followers_and_check_members(void *context) {
  const child_comm *child = context;
  weft_comm *parent = child->parent;
  if (child->offered_id)
    TRY(parent->ops->pass_id(parent, parent->info.rank, &(rank_set){0}, child->key, child->offered_id, child->cancel));
  return check_members(context);
}

/* The caller has no new communicator, so it cannot tell whom that one's errors mean. This adds the parent's number for
 * each rank that the thread's message names by another. */
static void add_ranks_in_parent(const child_comm *child) {
  static const char word[] = "rank ";
  enum { DECIMAL = 10 };
  rank_set named = {0};
  for (const char *at = strstr(error_message(), word); at; at = strstr(at + 1, word)) {
    char *end;
    uint64_t rank = strtoull(at + strlen(word), &end, DECIMAL);
    if (end != at + strlen(word) && rank < MAX_RANKS) rank_set_add(&named, (uint32_t)rank);
  }

  RANK_SET_EACH (member, &child->members) {
    uint32_t rank = rank_in_child(child, member);
    if (rank != member && rank_set_has(&named, rank))
      error_set("%s; the new communicator's rank %u is the parent's rank %u", error_message(), rank, member);
  }
}

/* A member that has not joined may still be in the split's all-gather, behind a rank of any color. */
static void add_silent_rank_of_parent(const child_comm *child) {
  uint32_t silent = health_silent_rank(&child->parent->health);
  if (silent != NONE) error_set("%s; the parent's rank %u has stopped responding", error_message(), silent);
}

static status explain_failed_join(child_comm *child, status failure) {
  if (child->has_lost_member) return check_members(child);

  add_ranks_in_parent(child);
  if (child->has_gathered && (failure == ERROR_TIMEOUT || failure == ERROR_PEER)) add_silent_rank_of_parent(child);
  return failure;
}

/* Leaves zeros on all ranks but the leader. */
static status make_id_if_leader(const child_comm *child, weft_unique_id *id) {
  *id = (weft_unique_id){{0}};
  return leader_of(child) == child->parent->info.rank ? make_id(child->options, (uint32_t)child->rank, id) : OK;
}

static status join_child(child_comm *child, const weft_unique_id *id, weft_comm **comm) {
  TRY(check_made(id, leader_of(child)));
  join_request request = {.id = id,
                          .rank = child->rank,
                          .ranks = child->ranks,
                          .options = child->options,
                          .parent = child->parent,
                          .cancel_meeting = {.check = answer_followers_and_check_members, .context = child},
                          .cancel_rest = child->cancel,
                          .check_parent = while_members_live(child)};
  status result = bootstrap_rank_create(&request, comm);
  return result == OK ? OK : explain_failed_join(child, result);
}

static status start_child(child_comm *child, weft_comm *parent, const weft_comm_options *options, cancellation cancel,
                          weft_comm **comm) {
  REQUIRE(comm);
  *comm = NULL;
  REQUIRE(parent);
  *child = (child_comm){.parent = parent, .options = options ? options : &parent->options, .cancel = cancel};
  return OK;
}

static void place_after_split(child_comm *child, const split_choice *all) {
  const rank_info *info = &child->parent->info;
  const split_choice own = all[info->rank];
  if (!own.has_color) return;

  child->choices = all;
  child->has_gathered = true;
  for (uint32_t other = 0; other < info->ranks; other++)
    if (all[other].has_color && all[other].color == own.color) add_member(child, other);
}

static status split(arena *work, child_comm *child, split_choice own, weft_comm **comm) {
  weft_comm *parent = child->parent;
  TRY(comm_check(parent));

  split_choice *choices;
  weft_unique_id own_id, *ids;
  TRY(ARENA_NEW(work, choices, parent->info.ranks));
  TRY(ARENA_NEW(work, ids, parent->info.ranks));
  TRY(parent->ops->allgather(parent, &own, choices, sizeof own, child->cancel));
  place_after_split(child, choices);

  status made = make_id_if_leader(child, &own_id);
  saved_error cause = error_save();
  status passed = parent->ops->allgather(parent, &own_id, ids, sizeof own_id, child->cancel);
  if (passed != OK) comm_release_id(&own_id);
  TRY(passed);
  if (made != OK) return FAIL(made, "%s", cause.text);

  return own.has_color ? join_child(child, &ids[leader_of(child)], comm) : OK;
}

status comm_split(weft_comm *parent, split_choice own, const weft_comm_options *options, cancellation cancel,
                  weft_comm **comm) {
  child_comm child;
  TRY(start_child(&child, parent, options, cancel, comm));

  arena work = {0};
  status result = split(&work, &child, own, comm);
  arena_free(&work);
  return result;
}

weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_comm_options *options, weft_comm **comm) {
  split_choice own = {.color = color, .key = key, .has_color = color >= 0};
  return to_public(comm_split(parent, own, options, (cancellation){0}, comm));
}

static status mark_excluded(const rank_info *info, const int *excluded, int count, bool *is_excluded) {
  if (count < 0 || (count && !excluded)) return FAIL(ERROR_ARGUMENT, "the list of %d excluded ranks cannot be", count);
  for (int i = 0; i < count; i++) {
    if ((uint32_t)excluded[i] >= info->ranks)
      return FAIL(ERROR_ARGUMENT, "rank %d is not among the %u ranks", excluded[i], info->ranks);
    is_excluded[excluded[i]] = true;
  }

  if (!is_excluded[info->rank]) return OK;
  return FAIL(ERROR_ARGUMENT, "rank %u is excluded, and so takes no part in shrinking", info->rank);
}

status comm_shrink(weft_comm *parent, const int *excluded, int count, const weft_comm_options *options,
                   cancellation cancel, weft_comm **comm) {
  child_comm child;
  TRY(start_child(&child, parent, options, cancel, comm));

  const rank_info *info = &parent->info;
  bool is_excluded[MAX_RANKS] = {0};
  TRY(mark_excluded(info, excluded, count, is_excluded));
  for (uint32_t other = 0; other < info->ranks; other++)
    if (!is_excluded[other]) add_member(&child, other);
  TRY(check_members(&child));

  /* The key lets only ranks with the same list take the id. */
  child.key = (uint32_t)hash_bytes((const char *)is_excluded, info->ranks);
  uint32_t leader = leader_of(&child);
  rank_set followers = child.members;
  rank_set_remove(&followers, leader);

  weft_unique_id id;
  status made = make_id_if_leader(&child, &id);
  saved_error cause = error_save();
  status passed = parent->ops->pass_id(parent, leader, &followers, child.key, &id, while_members_live(&child));
  if (passed != OK && leader == info->rank) comm_release_id(&id);
  TRY(passed);
  if (made != OK) return FAIL(made, "%s", cause.text);

  if (leader == info->rank) child.offered_id = &id;
  return join_child(&child, &id, comm);
}

weft_status weft_comm_shrink(weft_comm *parent, const int *excluded, int excluded_count,
                             const weft_comm_options *options, weft_comm **comm) {
  return to_public(comm_shrink(parent, excluded, excluded_count, options, (cancellation){0}, comm));
}

/* What a rank of the parent asks for in a growth. It is sent to the other ranks as it is. */
typedef struct {
  weft_unique_id id; /* zeros if the rank has none */
  int ranks;
} growth_request;

/* Every rank checks all requests, so all come to the same result. */
static status check_growth(const growth_request *all, uint32_t old_ranks, const weft_unique_id **id) {
  uint32_t holder = NONE;
  for (uint32_t rank = 0; rank < old_ranks; rank++) {
    if (all[rank].ranks != all[0].ranks)
      return FAIL(ERROR_MISMATCH, "rank %u grows to %d ranks, but rank 0 to %d", rank, all[rank].ranks, all[0].ranks);
    if (!all[rank].id.bytes[0]) continue;

    if (holder == NONE) holder = rank;
    if (memcmp(&all[rank].id, &all[holder].id, sizeof all->id) != 0)
      return FAIL(ERROR_MISMATCH, "ranks %u and %u grow by different unique ids", holder, rank);
  }

  if (all[0].ranks <= (int)old_ranks)
    return FAIL(ERROR_ARGUMENT, "a communicator of %u ranks cannot grow to %d", old_ranks, all[0].ranks);
  if (all[0].ranks > MAX_RANKS) return FAIL(ERROR_LIMIT, "%d ranks pass the limit of %d", all[0].ranks, MAX_RANKS);
  if (holder == NONE) return FAIL(ERROR_ARGUMENT, "no rank has a unique id to grow by");

  *id = &all[holder].id;
  return OK;
}

static status agree_on_growth(arena *work, const child_comm *child, const growth_request *own,
                              const weft_unique_id **id) {
  weft_comm *parent = child->parent;
  TRY(comm_check(parent));

  growth_request *all;
  TRY(ARENA_NEW(work, all, parent->info.ranks));
  TRY(parent->ops->allgather(parent, own, all, sizeof *own, child->cancel));
  return check_growth(all, parent->info.ranks, id);
}

static status grow(arena *work, child_comm *child, const growth_request *own, weft_comm **comm) {
  const weft_unique_id *id;
  status agreed = agree_on_growth(work, child, own, &id);
  if (agreed != OK) {
    /* That tells the newcomers, which may be waiting already. */
    comm_release_id(&own->id);
    return agreed;
  }

  for (uint32_t member = 0; member < child->parent->info.ranks; member++) add_member(child, member);
  child->ranks = own->ranks;
  child->has_gathered = true;
  return join_child(child, id, comm);
}

status comm_grow(weft_comm *parent, const weft_unique_id *id, int ranks, const weft_comm_options *options,
                 cancellation cancel, weft_comm **comm) {
  child_comm child;
  TRY(start_child(&child, parent, options, cancel, comm));

  growth_request own = {.ranks = ranks};
  if (id) own.id = *id;

  arena work = {0};
  status result = grow(&work, &child, &own, comm);
  arena_free(&work);
  return result;
}

weft_status weft_comm_grow(weft_comm *parent, const weft_unique_id *id, int ranks, const weft_comm_options *options,
                           weft_comm **comm) {
  return to_public(comm_grow(parent, id, ranks, options, (cancellation){0}, comm));
}
