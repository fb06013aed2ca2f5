#include "runtime/select/selector.h"

#include <inttypes.h>
#include <string.h>

#include "compiler-tools/ir/render.h"
#include "runtime/select/models.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/settings.h"
#include "support/size_signal.h"

static status add_user_plans(selector *self, const weft_comm_options *options, const selector *parent) {
  for (int i = 0; i < options->plan_count; i++) {
    if (!options->plans || !options->plans[i]) return FAIL(ERROR_ARGUMENT, "plan %d of the options is NULL", i);
    TRY(plan_list_add(&self->user, options->plans[i], options->plans[i]->checked.plan.name));
  }

  if (!parent) return plan_list_add_from_settings(&self->user);
  VECTOR_EACH (entry, parent->user.plans) TRY(plan_list_add(&self->user, entry->plan, entry->origin));
  return OK;
}

/* A switch is on if its setting, its option or the parent's is. */
static status read_switch(setting_id id, bool is_on_otherwise, bool *is_on) {
  uint64_t value;
  TRY(setting_number(id, 0, 1, &value));
  *is_on = value || is_on_otherwise;
  return OK;
}

status selector_open(selector *self, const weft_comm_options *options, const selector *parent) {
  *self = (selector){.lock = PTHREAD_MUTEX_INITIALIZER};

  TRY(read_switch(SETTING_STRICT, options->strict || (parent && parent->strict), &self->strict));
  TRY(read_switch(SETTING_BATCH_INVARIANT, options->batch_invariant || (parent && parent->context.is_batch_invariant),
                  &self->context.is_batch_invariant));
  TRY(read_switch(SETTING_ACCUMULATE_F32, parent && parent->accumulates_in_f32, &self->accumulates_in_f32));
  TRY(read_switch(SETTING_NVLS, false, &self->multicast.is_wanted));
  TRY(read_switch(SETTING_KEEP_TO_RAILS, false, &self->context.keeps_to_rails));
  TRY(read_switch(SETTING_NO_FORWARDING, false, &self->context.forbids_forwarding));
  TRY(log_is_on(LOG_SELECTION, &self->logs));

  uint32_t protocol_index;
  TRY(parse_choice("the protocol", options->protocol, protocol_names, PROTOCOLS + 1, &protocol_index));
  self->context.protocol = protocol_index;

  const char *table_path = setting_value(SETTING_TUNING);
  if (*table_path) TRY(tuning_read(table_path, &self->tuning));
  return add_user_plans(self, options, parent);
}

/* Finding a plan's order can fail, so it is done here and not when a call is waiting for a choice. */
static status find_sum_orders(const selector *self) {
  sum_order order;
  VECTOR_EACH (entry, self->user.plans) TRY(plan_sum_order(entry->plan, &order));
  return OK;
}

status selector_fit(selector *self, const peer_table *peers, uint32_t blocks, bool on_gpu, const char *device_kind) {
  self->context.peers = peers;
  self->context.ranks = peers->ranks;
  self->context.blocks = blocks;
  self->context.model = model_of(on_gpu, peers);
  if (self->context.is_batch_invariant) TRY(find_sum_orders(self));

  self->device_kind = arena_print(&self->user.memory, "%s", device_kind);
  return self->device_kind ? OK : ERROR_MEMORY;
}

status selector_start_tuner(selector *self, uint64_t identity) {
  return advisor_open(&self->context, identity, &self->advisor);
}

void selector_close(selector *self) {
  advisor_close(self->advisor);
  synthesised_close(self->synthesised);
  plan_list_free(&self->user);
  plan_list_free(&self->generated);
  plan_list_free(&self->retained);
  arena_free(&self->tuning.memory);
}

uint64_t selector_tuning_fingerprint(const selector *self, const char *device_kind) {
  if (!self->tuning.entries.count) return 0;
  return hash_next(self->tuning.fingerprint, hash_bytes(device_kind, strlen(device_kind)));
}

bool selector_fits(const selector *self, const weft_plan *candidate, const selection_request *request) {
  return plan_misfit_for(candidate, request, self->context.ranks) == MISFIT_NONE;
}

static status check_named(const selector *self, const weft_plan *named) {
  if (!self->context.is_batch_invariant) return OK;

  sum_order order;
  TRY(plan_sum_order(named, &order));
  if (order != SUM_ORDER_VARIES) return OK;
  return FAIL(ERROR_ARGUMENT,
              "plan \"%s\" adds the parts of a buffer in different orders, so it is not batch-invariant",
              named->checked.plan.name);
}

typedef struct {
  const listed_plan *listed; /* NULL unless it is one of the user's plans */
  listed_plan synthesised;   /* it has no plan unless the communicator has made one */
  const tuning_entry *tuned; /* the entry that has decided, or NULL */
  bool ignores_entry;        /* the tuning table has an entry for the call, but its plan cannot serve */
  tuner_advice advice;
  bool uses_switch;
  const char *switch_obstacle; /* NULL unless the call has considered the switch, and cannot use it */
} choice;

/* The first of the user's plans that fits. With an entry of the tuning table, only the plan that it names counts. */
static const listed_plan *first_fit(const selector *self, const selection_request *request, const tuning_entry *tuned) {
  VECTOR_EACH (entry, self->user.plans) {
    if (tuned && tuned->plan != entry->plan->checked.fingerprint) continue;
    if (selector_fits(self, entry->plan, request)) return entry;
  }
  return NULL;
}

/* The algorithms that add the ranks in their order also do so in one step, which is what rounding once needs. */
static selection_context context_for(const selector *self, const selection_request *request) {
  selection_context context = self->context;
  context.is_batch_invariant |= request->rounds_once || request->sums_by_rank;
  return context;
}

static bool may_take_builtin(const selector *self, const selection_request *request, algorithm candidate) {
  selection_context context = context_for(self, request);
  return !self->strict && builtin_is_candidate(&context, request->collective, candidate);
}

static choice decide_on_plan(const selector *self, const selection_request *request) {
  const tuning_entry *tuned =
      tuning_find(&self->tuning, self->device_kind, request->collective, self->context.ranks, request->size);

  if (tuned && tuned->algorithm == ALGORITHM_COUNT) {
    const listed_plan *named = first_fit(self, request, tuned);
    if (named) return (choice){.listed = named, .tuned = tuned, .advice = NO_ADVICE};
  } else if (tuned && may_take_builtin(self, request, tuned->algorithm)) {
    return (choice){.tuned = tuned, .advice = NO_ADVICE};
  }

  choice made = {.listed = first_fit(self, request, NULL), .ignores_entry = tuned != NULL, .advice = NO_ADVICE};
  if (made.listed || self->strict) return made;

  selection_context context = context_for(self, request);
  made.advice = advisor_advise(self->advisor, &context, request);

  /* Synthesised plans keep partial sums, whose order varies with the chunk. */
  if (!advises_anything(made.advice) && !context.is_batch_invariant && context.protocol != PROTOCOL_AS_WRITTEN)
    made.synthesised = synthesised_find(self->synthesised, request);
  return made;
}

static algorithm_spec builtin_for(const selector *self, const selection_request *request, algorithm wanted) {
  selection_context context = context_for(self, request);
  return builtin_spec(&context, request->collective, wanted, request->root, request->size);
}

/* Whether another algorithm may stand in for this one. For a sum, both must add the ranks in their order. */
static bool has_stand_ins(algorithm_spec spec) {
  return !collectives[spec.collective].reduces || algorithm_sums_by_rank(spec.algorithm);
}

/* The context in which to look for one. A member of a group has less of the machine. */
static selection_context context_of_stand_ins(const selector *self, const selection_request *request) {
  selection_context context = selection_share(&self->context, request->block_share);
  context.is_batch_invariant = true;
  return context;
}

/* Whether the direct variants may have plans of their own, since nobody has named the algorithm. */
static bool may_have_direct_plans(const selector *self, choice made) {
  return !made.tuned && !advises_algorithm(made.advice) && !made.uses_switch &&
         self->context.protocol != PROTOCOL_AS_WRITTEN && peer_table_all_can(self->context.peers, PAIR_MAPS_REGISTERED);
}

/* A protocol that the user names comes before the table's and the tuner plugin's. */
static protocol chosen_protocol(const selector *self, choice made) {
  if (self->context.protocol != PROTOCOLS) return self->context.protocol;
  return made.tuned ? made.tuned->protocol : made.advice.protocol;
}

/* Whether the call would use the switch if nothing stood in the way. */
static bool considers_switch(const selector *self, const selection_request *request, choice made) {
  if (!self->multicast.is_wanted) return false;
  if (made.listed) return made.listed->plan->has_switch_steps;
  if (made.synthesised.plan || self->strict || made.tuned || advises_algorithm(made.advice)) return false;

  selection_context context = context_for(self, request);
  return builtin_suits_switch(&context, request->collective, request->size);
}

/* For a call that considers the switch, with its plan or NULL for a built-in one. It is NULL if the call uses it. */
static const char *obstacle_for(const selector *self, const selection_request *request, const weft_plan *own,
                                protocol how) {
  const uint8_t builtin_sides = collectives[request->collective].reduces ? SWITCH_LOAD : SWITCH_STORE;
  const switch_call call = {.sides = own ? own->multicast_sides : builtin_sides,
                            .protocol = how,
                            .type = request->type,
                            .op = request->op,
                            .rounds_once = request->rounds_once,
                            .sums_by_rank = request->sums_by_rank};
  return switch_obstacle(&self->multicast, call);
}

static choice decide(const selector *self, const selection_request *request) {
  choice made = decide_on_plan(self, request);
  if (!considers_switch(self, request, made)) return made;

  made.switch_obstacle =
      obstacle_for(self, request, made.listed ? made.listed->plan : NULL, chosen_protocol(self, made));
  made.uses_switch = !made.switch_obstacle;
  return made;
}

static algorithm_spec chosen_builtin(const selector *self, const selection_request *request, choice made) {
  if (made.tuned) return builtin_for(self, request, made.tuned->algorithm);
  if (advises_algorithm(made.advice)) return builtin_for(self, request, made.advice.algorithm);
  if (made.uses_switch) return builtin_in_switch(&self->context, request->collective, request->size);

  /* The bits are those of the algorithm that is best for the call alone, whether or not it turns out to be direct. */
  const algorithm_spec usual = builtin_for(self, request, ALGORITHM_COUNT);
  if (!has_stand_ins(usual)) return usual;

  selection_context staging = context_of_stand_ins(self, request);
  if (may_have_direct_plans(self, made)) staging.model.registered_share = 0;
  return builtin_spec(&staging, request->collective, ALGORITHM_COUNT, request->root, request->size);
}

static void print_request(const selector *self, const selection_request *request, FILE *stream) {
  fprintf(stream, "%s of %" PRIu64 " bytes on %u ranks", collectives[request->collective].name, request->size,
          self->context.ranks);
  if (request->fits[IN_PLACE] != request->fits[OUT_OF_PLACE])
    fputs(request->fits[IN_PLACE] ? ", in place" : ", out of place", stream);
  if (has_root(request->collective)) fprintf(stream, ", root %u", request->root);
}

static void print_builtin(algorithm_spec spec, FILE *stream) {
  fprintf(stream, "built-in %s%s", algorithm_names[spec.algorithm], spec.in_offsets ? ", in offsets" : "");
}

static void print_advice(const selector *self, choice made, FILE *stream) {
  if (advises_algorithm(made.advice)) fprintf(stream, ", %s", protocol_names[chosen_protocol(self, made)]);
  if (made.advice.blocks != ALL_BLOCKS) fprintf(stream, ", on at most %u of the blocks", made.advice.blocks);
  fputs(", by the tuner plugin", stream);
}

static void print_switch(choice made, FILE *stream) {
  if (made.uses_switch) fputs(", in the switch", stream);
  if (!made.switch_obstacle) return;

  fputs(", without the switch, since ", stream);
  render_string(stream, made.switch_obstacle);
}

static void print_choice(const selector *self, const selection_request *request, choice made, FILE *stream) {
  if (made.listed)
    render_string(stream, made.listed->origin);
  else if (made.synthesised.plan)
    render_string(stream, made.synthesised.origin);
  else if (self->strict)
    fputs("no plan fits, and strict selection forbids a built-in one", stream);
  else
    print_builtin(chosen_builtin(self, request, made), stream);

  print_switch(made, stream);
  if (advises_anything(made.advice)) print_advice(self, made, stream);
  if (made.tuned)
    fprintf(stream, ", %s, by the tuning table", protocol_names[chosen_protocol(self, made)]);
  else if (self->tuning.entries.count)
    fprintf(stream, "; the tuning table has nothing for it on %s", self->device_kind);
  if (made.ignores_entry) fputs(", since its choice is not loaded or cannot serve the call", stream);
}

static void print_passed_over(const selector *self, const selection_request *request, choice made, FILE *stream) {
  VECTOR_EACH (entry, self->user.plans) {
    if (entry == made.listed) continue;
    fputs("  not ", stream);
    render_string(stream, entry->origin);

    plan_misfit misfit = plan_misfit_for(entry->plan, request, self->context.ranks);
    if (misfit == MISFIT_NONE && made.tuned)
      fputs(": it fits, but the tuning table names another\n", stream);
    else
      fprintf(stream, ": %s\n", plan_misfit_reason(misfit, entry->plan).text);
  }
}

void selector_explain(const selector *self, const selection_request *request, FILE *stream) {
  choice made = decide(self, request);
  print_request(self, request, stream);
  fputs(": ", stream);
  print_choice(self, request, made, stream);
  fputc('\n', stream);
  print_passed_over(self, request, made, stream);
}

status selector_explain_to(const selector *self, const selection_request *request, char *text, size_t size) {
  FILE *stream = fmemopen(text, size, "w");
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for an explanation");
  selector_explain(self, request, stream);
  fclose(stream);
  text[size - 1] = 0;
  return OK;
}

static status refuse(const selector *self, const selection_request *request) {
  char text[ERROR_MESSAGE_BYTES];
  TRY(selector_explain_to(self, request, text, sizeof text));
  int length_without_newline = (int)strlen(text) - 1;
  return FAIL(ERROR_UNAVAILABLE, "%.*s", length_without_newline, text);
}

/* The caller holds the lock. */
static status add_generated(selector *self, const algorithm_spec *spec) {
  weft_plan *generated;
  TRY(plan_generate(spec, &generated));
  status added = plan_list_add(&self->generated, generated, "");
  weft_plan_free(generated);
  return added;
}

/* The caller holds the lock. The ranks and their hosts are the same in all of a selector's plans. */
static status find_or_generate(selector *self, const algorithm_spec *spec, const weft_plan **result) {
  uint32_t form = spec->lanes << 4 | (uint32_t)spec->in_switch << 3 | (uint32_t)spec->in_offsets << 2 |
                  (uint32_t)spec->chains << 1 | spec->packets;
  uint32_t *index;
  TRY(map_slot(&self->generated.memory, &self->generated_index, pair_key(spec->collective, spec->root),
               pair_key(spec->algorithm, form), &index));

  if (*index == NONE) {
    TRY(add_generated(self, spec));
    *index = self->generated.plans.count - 1;
  }
  *result = self->generated.plans.at[*index].plan;
  return OK;
}

status selector_generate(selector *self, algorithm_spec spec, const weft_plan **result) {
  pthread_mutex_lock(&self->lock);
  status found = find_or_generate(self, &spec, result);
  pthread_mutex_unlock(&self->lock);
  return found;
}

/* Each kind of call is logged once, by the first rank of the process that makes it. */
static status log_choice(selector *self, const selection_request *request, choice made) {
  const uint8_t kind[] = {request->collective, request->op, request->fits[IN_PLACE] << 1 | request->fits[OUT_OF_PLACE],
                          made.uses_switch << 2 | request->sums_by_rank << 1 | request->rounds_once};
  uint32_t kind_word, *seen;
  memcpy(&kind_word, kind, sizeof kind_word);

  pthread_mutex_lock(&self->lock);
  status result =
      map_slot(&self->generated.memory, &self->logged, pair_key(kind_word, request->root), request->size, &seen);
  if (result == OK && *seen == NONE) {
    *seen = 0;
    size_signal_state before = size_signal_suppress();
    flockfile(log_destination());
    fputs("weft: ", log_destination());
    selector_explain(self, request, log_destination());
    funlockfile(log_destination());
    size_signal_restore(before);
  }
  pthread_mutex_unlock(&self->lock);
  return result;
}

static void use_one_plan(selection *chosen, const weft_plan *only) {
  chosen->plan = only;
  for (placement where = 0; where < PLACEMENTS; where++) chosen->direct_plans[where] = only;
}

static status generate_chosen(selector *self, const selection_request *request, choice made, selection *chosen) {
  const algorithm_spec staged = chosen_builtin(self, request, made);
  const weft_plan *generated;
  TRY(selector_generate(self, staged, &generated));
  use_one_plan(chosen, generated);
  if (!may_have_direct_plans(self, made) || !has_stand_ins(staged)) return OK;

  const selection_context context = context_of_stand_ins(self, request);
  for (placement where = 0; where < PLACEMENTS; where++) {
    const direct_request direct = {.size = request->size, .where = where, .ends_in_norm = request->ends_in_norm};
    TRY(selector_generate(self, builtin_direct_spec(&context, staged, direct), &chosen->direct_plans[where]));
  }
  return OK;
}

status selector_choose(selector *self, const selection_request *request, selection *chosen) {
  choice made = decide(self, request);
  if (!made.listed && self->strict) return refuse(self, request);
  if (self->logs) TRY(log_choice(self, request, made));

  *chosen =
      (selection){.protocol = chosen_protocol(self, made), .advice = made.advice, .uses_switch = made.uses_switch};
  if (!made.listed && !made.synthesised.plan) return generate_chosen(self, request, made, chosen);

  use_one_plan(chosen, made.listed ? made.listed->plan : made.synthesised.plan);
  return OK;
}

status selector_accept_named(const selector *self, const weft_plan *named, const selection_request *request,
                             selection *chosen) {
  TRY(check_named(self, named));

  const protocol how = self->context.protocol;
  *chosen = (selection){.protocol = how, .advice = NO_ADVICE, .uses_switch = !obstacle_for(self, request, named, how)};
  use_one_plan(chosen, named);
  return OK;
}

status selector_list(selector *self, const selection_request *request, const weft_plan **candidates, uint32_t *count) {
  *count = 0;
  VECTOR_EACH (entry, self->user.plans)
    if (selector_fits(self, entry->plan, request)) candidates[(*count)++] = entry->plan;

  for (algorithm each = 0; each < ALGORITHM_COUNT; each++) {
    if (!may_take_builtin(self, request, each)) continue;
    TRY(selector_generate(self, builtin_for(self, request, each), &candidates[*count]));
    ++*count;
  }
  return OK;
}

status selector_retain(selector *self, const weft_plan *handle) {
  pthread_mutex_lock(&self->lock);
  status result = plan_list_has(&self->retained, handle) ? OK : plan_list_add(&self->retained, handle, "");
  pthread_mutex_unlock(&self->lock);
  return result;
}

bool selector_owns(selector *self, const weft_plan *handle) {
  pthread_mutex_lock(&self->lock);
  bool owns = plan_list_has(&self->user, handle) || plan_list_has(&self->generated, handle) ||
              plan_list_has(&self->retained, handle);
  pthread_mutex_unlock(&self->lock);
  return owns;
}
