#include "runtime/select/selector.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/ir/render.h"
#include "runtime/select/models.h"
#include "support/log.h"
#include "support/settings.h"

status selector_open(selector *s, const weft_comm_options *options, const selector *inherited) {
  *s = (selector){.strict = options->strict || (inherited && inherited->strict), .lock = PTHREAD_MUTEX_INITIALIZER};
  uint64_t strict;
  TRY(setting_number(SETTING_STRICT, 0, 1, &strict));
  s->strict |= strict;
  TRY(log_is_on(LOG_SELECTION, &s->logs));
  while (s->selection_context.protocol < PROTOCOLS &&
         options->protocol != protocol_names[s->selection_context.protocol])
    s->selection_context.protocol++;
  if (*setting_value(SETTING_TUNING)) TRY(tuning_read(setting_value(SETTING_TUNING), &s->tuning));
  for (int i = 0; i < options->plan_count; i++) {
    if (!options->plans || !options->plans[i]) return FAIL(ERROR_ARGUMENT, "plan %d of the options is NULL", i);
    TRY(plan_list_add(&s->user, options->plans[i], options->plans[i]->checked.plan.name));
  }
  if (!inherited) return plan_list_add_from_settings(&s->user);
  VECTOR_EACH (entry, inherited->user.plans) TRY(plan_list_add(&s->user, entry->plan, entry->origin));
  return OK;
}

/* Two levels need hosts of one size, and few enough of them and of their ranks for one step to sum. */
static uint32_t ranks_per_host(const uint32_t *hosts, uint32_t ranks) {
  enum { MAX_IN_A_LEVEL = 64 };
  uint32_t size = 1;
  while (hosts && size < ranks && hosts[size] == 0) size++;
  if (size == 1 || size == ranks || ranks % size || max_u32(size, ranks / size) > MAX_IN_A_LEVEL) return 0;
  for (uint32_t rank = 0; rank < ranks; rank++)
    if (hosts[rank] != rank - rank % size) return 0;
  return size;
}

void selector_fit(selector *s, uint32_t ranks, const compile_target *target, const device *d, uint32_t sharers) {
  bool on_gpu = d->backend->is_asynchronous, networked = target->hosts != NULL;
  snprintf(s->device_kind, sizeof s->device_kind, "%s", d->kind);
  s->sharers = on_gpu ? sharers : 1;
  s->selection_context = (selection_context){ranks,
                                             target->blocks,
                                             ranks_per_host(target->hosts, ranks),
                                             networked,
                                             !target->private_buffers,
                                             s->selection_context.protocol,
                                             model_of(on_gpu, ranks, s->sharers, networked)};
}

uint64_t selector_tuning_fingerprint(const selector *s, const device *d) {
  return s->tuning.entries.count ? hash_next(s->tuning.fingerprint, hash_bytes(d->kind, strlen(d->kind))) : 0;
}

void selector_close(selector *s) {
  plan_list_free(&s->user);
  plan_list_free(&s->generated);
  arena_free(&s->tuning.memory);
}

status request_from_call(const weft_call *call, uint32_t rank, uint32_t ranks, request *result) {
  if (call->collective < WEFT_ALLREDUCE || call->collective > WEFT_SCATTER)
    return FAIL(ERROR_ARGUMENT, "the call has no plan, and no collective from WEFT_ALLREDUCE to WEFT_SCATTER");
  if ((unsigned)call->type >= TYPE_COUNT) return FAIL(ERROR_ARGUMENT, "%d is not a weft_type", (int)call->type);
  const collective_shape *shape = &collectives[call->collective];
  bool rooted = shape->from_root || shape->to_root;
  if (rooted && (uint32_t)call->root >= ranks)
    return FAIL(ERROR_ARGUMENT, "root %d is not among the %u ranks", call->root, ranks);
  uint64_t segment, whole;
  if (__builtin_mul_overflow(call->count, type_bytes(call->type), &segment) ||
      __builtin_mul_overflow(segment, ranks, &whole))
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", call->count);
  uint64_t share = shape->wide_input != shape->wide_output ? rank * segment : 0;
  bool overlaid = (uintptr_t)call->input + (shape->wide_input ? share : 0) ==
                  (uintptr_t)call->output + (shape->wide_output ? share : 0);
  bool either = !call->input || !call->output;
  *result = (request){(collective)call->collective,
                      rooted ? (uint32_t)call->root : 0,
                      !rooted && (shape->wide_input || shape->wide_output) ? whole : segment,
                      call->op,
                      {either || !overlaid, either || overlaid}};
  return OK;
}

typedef enum {
  FITS,
  OTHER_COLLECTIVE,
  OTHER_RANKS,
  OTHER_PLACEMENT,
  OTHER_ROOT,
  OTHER_OPERATOR,
  TOO_SMALL,
  TOO_LARGE
} misfit;

static misfit compare(const selector *s, const weft_plan *candidate, const request *wanted) {
  const plan *p = &candidate->checked.plan;
  uint32_t root = plan_outcome(candidate)->root;
  if (p->collective != wanted->collective) return OTHER_COLLECTIVE;
  if (p->ranks != s->selection_context.ranks) return OTHER_RANKS;
  if (!(p->serves[IN_PLACE] && wanted->fits[IN_PLACE]) && !(p->serves[OUT_OF_PLACE] && wanted->fits[OUT_OF_PLACE]))
    return OTHER_PLACEMENT;
  if (root != NONE && root != wanted->root) return OTHER_ROOT;
  if (!plan_takes_op(candidate, wanted->op)) return OTHER_OPERATOR;
  return wanted->size < p->min_bytes ? TOO_SMALL : wanted->size > p->max_bytes ? TOO_LARGE : FITS;
}

static phrase reason_for(misfit why, const weft_plan *candidate) {
  const plan *p = &candidate->checked.plan;
  switch (why) {
  case OTHER_COLLECTIVE: return phrase_of("its collective is %s", collectives[p->collective].name);
  case OTHER_RANKS: return phrase_of("it is for %u ranks", p->ranks);
  case OTHER_PLACEMENT: return phrase_of("it serves only %s calls", p->serves[IN_PLACE] ? "in-place" : "out-of-place");
  case OTHER_ROOT: return phrase_of("its root is rank %u", plan_outcome(candidate)->root);
  case OTHER_OPERATOR: return phrase_of("it reduces only by %s", p->combiner == COMBINE_MIN ? "min" : "max");
  case TOO_SMALL: return phrase_of("it is for at least %" PRIu64 " bytes", p->min_bytes);
  case TOO_LARGE: return phrase_of("it is for at most %" PRIu64 " bytes", p->max_bytes);
  default: return phrase_of("it fits, but an earlier plan does too");
  }
}

bool selector_fits(const selector *s, const weft_plan *candidate, const request *wanted) {
  return compare(s, candidate, wanted) == FITS;
}

typedef struct {
  const listed_plan *listed; /* NULL for a built-in plan */
  const tuning_entry *tuned;
} verdict;

static const listed_plan *first_fit(const selector *s, const request *wanted, const tuning_entry *tuned) {
  VECTOR_EACH (entry, s->user.plans)
    if (selector_fits(s, entry->plan, wanted) && (!tuned || tuned->plan == entry->plan->checked.fingerprint))
      return entry;
  return NULL;
}

/* An entry of the table counts only if its plan can serve the call. */
static verdict decide(const selector *s, const request *wanted) {
  const tuning_entry *tuned =
      tuning_find(&s->tuning, s->device_kind, wanted->collective, s->selection_context.ranks, wanted->size);
  if (tuned && tuned->algorithm == ALGORITHM_COUNT && first_fit(s, wanted, tuned))
    return (verdict){first_fit(s, wanted, tuned), tuned};
  if (tuned && tuned->algorithm < ALGORITHM_COUNT && !s->strict &&
      builtin_is_candidate(&s->selection_context, wanted->collective, tuned->algorithm))
    return (verdict){NULL, tuned};
  return (verdict){first_fit(s, wanted, NULL), NULL};
}

static algorithm_spec spec_for(const selector *s, const request *wanted, verdict v) {
  return builtin_spec(&s->selection_context, wanted->collective, v.tuned ? v.tuned->algorithm : ALGORITHM_COUNT,
                      wanted->root, wanted->size);
}

/* One that the user names comes before the table's. */
static protocol protocol_for(const selector *s, verdict v) {
  return v.tuned && s->selection_context.protocol == PROTOCOLS ? v.tuned->protocol : s->selection_context.protocol;
}

void selector_explain(const selector *s, const request *wanted, FILE *stream) {
  const collective_shape *shape = &collectives[wanted->collective];
  verdict v = decide(s, wanted);
  const listed_plan *chosen = v.listed;
  fprintf(stream, "%s of %" PRIu64 " bytes on %u ranks", shape->name, wanted->size, s->selection_context.ranks);
  if (wanted->fits[IN_PLACE] != wanted->fits[OUT_OF_PLACE])
    fputs(wanted->fits[IN_PLACE] ? ", in place" : ", out of place", stream);
  if (shape->from_root || shape->to_root) fprintf(stream, ", root %u", wanted->root);
  fputs(": ", stream);
  if (chosen)
    render_text(stream, chosen->origin, strlen(chosen->origin));
  else if (s->strict)
    fputs("no plan fits, and strict selection forbids a built-in one", stream);
  else
    fprintf(stream, "built-in %s", algorithm_names[spec_for(s, wanted, v).algorithm]);
  if (v.tuned) fprintf(stream, ", %s, by the tuning table", protocol_names[protocol_for(s, v)]);
  if (s->tuning.entries.count && !v.tuned)
    fprintf(stream, "; the tuning table has nothing for it on %s", s->device_kind);
  if (!v.tuned && tuning_find(&s->tuning, s->device_kind, wanted->collective, s->selection_context.ranks, wanted->size))
    fputs(", since its choice is not loaded or cannot serve the call", stream);
  fputc('\n', stream);
  VECTOR_EACH (entry, s->user.plans) {
    if (entry == chosen) continue;
    fputs("  not ", stream);
    render_text(stream, entry->origin, strlen(entry->origin));
    misfit why = compare(s, entry->plan, wanted);
    fprintf(stream, ": %s\n",
            why == FITS && v.tuned ? "it fits, but the tuning table names another" : reason_for(why, entry->plan).text);
  }
}

static status refuse(const selector *s, const request *wanted) {
  char text[ERROR_MESSAGE_BYTES] = "";
  FILE *stream = fmemopen(text, sizeof text - 1, "w");
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for an explanation");
  selector_explain(s, wanted, stream);
  fclose(stream);
  return FAIL(ERROR_UNAVAILABLE, "%.*s", (int)strlen(text) - 1, text);
}

static status find_or_generate(selector *s, algorithm_spec r, const weft_plan **chosen) {
  uint32_t *index;
  TRY(map_slot(&s->generated.memory, &s->generated_index, pair_key(r.collective, r.root),
               pair_key(r.algorithm, 2 * r.lanes + r.packets), &index));
  if (*index == NONE) {
    weft_plan *p;
    TRY(plan_generate(&r, &p));
    status added = plan_list_add(&s->generated, p, "");
    weft_plan_free(p);
    TRY(added);
    *index = s->generated.plans.count - 1;
  }
  *chosen = s->generated.plans.at[*index].plan;
  return OK;
}

/* Each kind of call is logged once. */
static status log_choice(selector *s, const request *wanted) {
  uint32_t *seen,
      kind = ((wanted->collective * 8U + wanted->op % 8) * 2 + wanted->fits[IN_PLACE]) * 2 + wanted->fits[OUT_OF_PLACE];
  TRY(map_slot(&s->generated.memory, &s->logged, pair_key(kind, wanted->root), wanted->size, &seen));
  if (*seen != NONE) return OK;
  *seen = 0;
  flockfile(stderr);
  fputs("weft: ", stderr);
  selector_explain(s, wanted, stderr);
  funlockfile(stderr);
  return OK;
}

status selector_choose(selector *s, const request *wanted, const weft_plan **chosen, protocol *how) {
  verdict v = decide(s, wanted);
  if (!v.listed && s->strict) return refuse(s, wanted);
  *chosen = v.listed ? v.listed->plan : NULL;
  *how = protocol_for(s, v);
  pthread_mutex_lock(&s->lock);
  status result = s->logs ? log_choice(s, wanted) : OK;
  if (result == OK && !v.listed) result = find_or_generate(s, spec_for(s, wanted, v), chosen);
  pthread_mutex_unlock(&s->lock);
  return result;
}

status selector_generate(selector *s, algorithm_spec wanted, const weft_plan **result) {
  pthread_mutex_lock(&s->lock);
  status found = find_or_generate(s, wanted, result);
  pthread_mutex_unlock(&s->lock);
  return found;
}

status selector_list(selector *s, const request *wanted, const weft_plan **plans, uint32_t *count) {
  *count = 0;
  VECTOR_EACH (entry, s->user.plans)
    if (selector_fits(s, entry->plan, wanted)) plans[(*count)++] = entry->plan;
  for (algorithm a = 0; a < ALGORITHM_COUNT && !s->strict; a++)
    if (builtin_is_candidate(&s->selection_context, wanted->collective, a))
      TRY(selector_generate(s, builtin_spec(&s->selection_context, wanted->collective, a, wanted->root, wanted->size),
                            &plans[(*count)++]));
  return OK;
}
