/* Lanes of steps, which spell out the IR. What the verifier takes for granted of any reader's steps is checked here. */
#include "compiler-tools/formats/weft_format.h"

static phrase mend_race(place earlier, place later, bool waits) {
  return phrase_of(waits ? "add [%u, %u] to \"after\" on line %u" : "add \"after\": [[%u, %u]] to line %u",
                   earlier.lane, earlier.step, later.line);
}

const dialect weft_lane_words = {
    .name = "weft",
    .lane = "lane",
    .step = "step",
    .mend_race = mend_race,
    .cell_race_help = "put an empty step after the one and before the other, and order those by \"after\""};
const char *const weft_agent_names[3] = {[BY_LANE] = "lane", [BY_ONE_THREAD] = "thread", [BY_CELL] = "cell"};
const char *const weft_switch_names[3] = {"load", "store", "both"};

/* An entry of "after", which is resolved once all lanes are known. */
typedef struct {
  uint32_t waiter;
  uint32_t lane, step;
} dependency;

typedef struct {
  weft_reader *file;
  plan *plan;
  index_vector last_steps;  /* by step of the file, the last IR step that it became; a barrier becomes two */
  index_vector lane_first;  /* by lane, and one more: where its steps start in `last_steps` */
  index_vector queue_ranks; /* by queue, the rank that uses it, or NONE */
  VECTOR(dependency) dependencies;
} reader;

static status read_counters(plan *plan, const node *root) {
  static const char *const keys[] = {"name", "initial", "parties"};
  node list = node_optional(root, "counters");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    node entry = node_object(node_element(&list, i)), name = node_optional(&entry, "name");
    node initial = node_optional(&entry, "initial"), parties = node_optional(&entry, "parties");
    node_refuse_other_keys(&entry, keys, COUNT_OF(keys));

    counter added = {0};
    added.name = name.value ? arena_print(&plan->memory, "%s", node_string(&name))
                            : arena_print(&plan->memory, "counter %zu", i);
    if (!added.name) return ERROR_MEMORY;
    added.initial = node_count(&initial, 0, 0, INT32_MAX);
    added.parties = node_count(&parties, 0, 1, limit_of(LIMIT_STEPS));
    if (added.initial && added.parties) node_error(&entry, FAULT_SYNTAX, "a barrier has no \"initial\"");
    TRY(VECTOR_PUSH(&plan->memory, plan->counters, added));
  }
  return OK;
}

static status read_queue(reader *reader, const node *at, step *step) {
  step->queue = node_count(at, NONE, 0, limit_of(LIMIT_STEPS));
  if (step->queue == NONE) return OK;
  while (reader->queue_ranks.count <= step->queue) TRY(VECTOR_PUSH(&reader->file->memory, reader->queue_ranks, NONE));
  uint32_t *owner = &reader->queue_ranks.at[step->queue];
  if (*owner != NONE && *owner != step->place.rank)
    node_error(at, FAULT_BOUNDS, "queue %u belongs to rank %u", step->queue, *owner);
  *owner = step->place.rank;
  return OK;
}

static status read_dependencies(reader *reader, const node *at, const step *step) {
  node list = node_optional(at, "after");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    node pair = node_element(&list, i), lane_node = node_element(&pair, 0), step_node = node_element(&pair, 1);
    if (json_array_size(pair.value) != 2) node_error(&pair, FAULT_SYNTAX, "\"after\" holds pairs, each [lane, step]");
    if (step->agent == BY_CELL)
      node_error(&list, FAULT_SYNTAX, "a step by cell has no \"after\"; give it to an empty step before it");

    dependency wait = {.waiter = reader->plan->steps.count};
    wait.lane = node_count(&lane_node, 0, 0, INT32_MAX);
    wait.step = node_count(&step_node, 0, 0, INT32_MAX);
    TRY(VECTOR_PUSH(&reader->file->memory, reader->dependencies, wait));
  }
  return OK;
}

/* Reports a step that its agent cannot carry out. Of several faults, the last below is named. */
static void check_agent(const node *at, const step *step, const operand *operands) {
  bool messages = false;
  for (uint32_t i = 0; i < step_operand_count(step); i++) messages |= operands[i].buffer == BUFFER_MESSAGES;

  const char *fault = NULL;
  if (messages && step->agent != BY_LANE) fault = "a step with a message is by lane";
  if (step->agent == BY_CELL && step->kind != STEP_MOVE) fault = "only a move can be by cell";
  if (step->queue != NONE && (step->agent != BY_ONE_THREAD || step->kind == STEP_WAIT || step->kind == STEP_EMPTY))
    fault = "a queue takes moves, signals and flushes, each by thread";
  if (step->agent == BY_ONE_THREAD && step->kind == STEP_MOVE &&
      (step->queue == NONE || step->sources != 1 || step->destinations != 1 || operands[0].rank != step->place.rank))
    fault = "a move by thread has a queue, one source on its own rank, and one destination";
  if (step->relaxed && step->counter == NONE) fault = "only a signal or a wait can be relaxed";
  if (step->in_switch && (step->kind != STEP_MOVE || messages || step->queue != NONE))
    fault = "only a move without a message or a queue can be in the switch";
  if (fault) node_error(at, FAULT_SYNTAX, "%s", fault);
}

static void read_counter(const plan *plan, const node *at, bool is_barrier, step *step) {
  step->counter = node_index(at, plan->counters.count, "counters");
  if (step->counter != NONE && is_barrier != (plan->counters.at[step->counter].parties > 0))
    node_error(at, FAULT_SYNTAX, "a counter with \"parties\" is for barriers, and one without for signals and waits");
  if (is_barrier && (step->agent != BY_LANE || step->relaxed))
    node_error(at, FAULT_SYNTAX, "a barrier is by lane, and not relaxed");
}

/* What a step of the file is. Each form but the last is named by the key with its number. */
typedef enum { FORM_MOVE, FORM_SIGNAL, FORM_WAIT, FORM_FLUSH, FORM_BARRIER, FORM_EMPTY } step_form;

static const char *const step_keys[] = {"from",  "signal", "wait",   "flush", "barrier", "to",    "count",
                                        "after", "by",     "thread", "queue", "relaxed", "switch"};

static step_form read_form(const node *at) {
  step_form form = node_optional(at, "to").value || node_optional(at, "count").value ? FORM_MOVE : FORM_EMPTY;
  for (step_form each = FORM_MOVE; each < FORM_EMPTY; each++) {
    if (!node_optional(at, step_keys[each]).value) continue;
    if (form != FORM_EMPTY && form != each)
      node_error(at, FAULT_SYNTAX, "a step is one of a move, a signal, a wait, a flush and a barrier");
    form = each;
  }
  return form;
}

/* Reads who carries a step out. One that names a queue is by one thread unless it says otherwise. */
static status read_agent(reader *reader, const node *at, step *step) {
  node by = node_optional(at, "by"), thread = node_optional(at, "thread"), relaxed = node_optional(at, "relaxed");
  node queue = node_optional(at, step->kind == STEP_FLUSH ? "flush" : "queue");

  uint32_t agent = node_choice(&by, weft_agent_names, COUNT_OF(weft_agent_names));
  if (agent == NONE) agent = queue.value ? BY_ONE_THREAD : BY_LANE;
  step->agent = agent;
  step->thread = node_count(&thread, 0, 0, INT32_MAX);
  step->relaxed = node_bool(&relaxed);

  node in_switch = node_optional(at, "switch");
  uint32_t sides = node_choice(&in_switch, weft_switch_names, COUNT_OF(weft_switch_names));
  if (sides != NONE) step->in_switch = (uint8_t)(sides + 1);
  return read_queue(reader, &queue, step);
}

static status read_step(reader *reader, node at) {
  static const step_kind kinds[] = {[FORM_MOVE] = STEP_MOVE,   [FORM_SIGNAL] = STEP_SIGNAL,  [FORM_WAIT] = STEP_WAIT,
                                    [FORM_FLUSH] = STEP_FLUSH, [FORM_BARRIER] = STEP_SIGNAL, [FORM_EMPTY] = STEP_EMPTY};
  at.place.step = (uint32_t)at.index;
  at = node_object(at);
  node_refuse_other_keys(&at, step_keys, COUNT_OF(step_keys));

  step_form form = read_form(&at);
  step step = step_new(kinds[form], reader->plan->lanes.count - 1, at.place);
  operand operands[LIMIT_OPERANDS];
  TRY(read_agent(reader, &at, &step));
  if (step.kind == STEP_MOVE) TRY(weft_read_operands(reader->file, &at, at.place.rank, &step, operands));
  if (step.kind == STEP_SIGNAL || step.kind == STEP_WAIT) {
    node counter_node = node_optional(&at, step_keys[form]);
    read_counter(reader->plan, &counter_node, form == FORM_BARRIER, &step);
  }
  if (!has_errors(reader->file->out)) check_agent(&at, &step, operands);
  TRY(read_dependencies(reader, &at, &step));

  /* In the IR, a barrier is a signal and then a wait. */
  TRY(plan_add_step(reader->plan, step, operands));
  if (form == FORM_BARRIER) {
    step.kind = STEP_WAIT;
    TRY(plan_add_step(reader->plan, step, operands));
  }
  return VECTOR_PUSH(&reader->file->memory, reader->last_steps, reader->plan->steps.count - 1);
}

static status read_lane(reader *reader, node at) {
  static const char *const keys[] = {"rank", "steps"};
  at = node_object(at);
  node_refuse_other_keys(&at, keys, COUNT_OF(keys));
  node rank = node_member(&at, "rank"), steps = node_member(&at, "steps");
  steps.place.rank = node_index(&rank, reader->plan->ranks, "ranks");
  steps.place.lane = (uint32_t)at.index;

  TRY(VECTOR_PUSH(&reader->plan->memory, reader->plan->lanes, (lane){steps.place.rank}));
  for (size_t i = 0, count = node_length(&steps); i < count && steps.place.rank != NONE; i++)
    TRY(read_step(reader, node_element(&steps, i)));
  return VECTOR_PUSH(&reader->file->memory, reader->lane_first, reader->last_steps.count);
}

static status resolve(reader *reader, const dependency *wait) {
  plan *plan = reader->plan;
  place where = plan->steps.at[wait->waiter].place;
  if (wait->lane >= plan->lanes.count ||
      wait->step >= reader->lane_first.at[wait->lane + 1] - reader->lane_first.at[wait->lane]) {
    report_error(reader->file->out, FAULT_BOUNDS, where, "\"after\" names step %u of lane %u, and there is none",
                 wait->step, wait->lane);
    return OK;
  }
  uint32_t from = reader->last_steps.at[reader->lane_first.at[wait->lane] + wait->step];
  if (plan->steps.at[from].agent == BY_CELL)
    report_error(reader->file->out, FAULT_SYNTAX, where, "\"after\" names a step by cell; name an empty step after it");
  return VECTOR_PUSH(&plan->memory, plan->edges, (edge){.from = from, .to = wait->waiter});
}

status weft_read_lanes(weft_reader *file, const node *root, node_stream *lanes) {
  reader reader = {.file = file, .plan = file->plan};
  node each;
  TRY(read_counters(reader.plan, root));
  TRY(VECTOR_PUSH(&file->memory, reader.lane_first, 0));

  for (;;) {
    TRY(node_stream_next(lanes, &each));
    if (!each.value) break;
    TRY(read_lane(&reader, each));
  }

  reader.plan->queues = reader.queue_ranks.count;
  VECTOR_EACH (wait, reader.dependencies) TRY(resolve(&reader, wait));
  return OK;
}
