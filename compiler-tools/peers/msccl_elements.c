/* What each runtime demands of the elements of a valid XML plan. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/formats/xml.h"
#include "compiler-tools/peers/rules.h"

/* In a list of names, each stands between blanks. */
#define NEWER_COLLECTIVES                                                                                              \
  " allreduce allgather alltoall broadcast reduce reducescatter gather scatter send recv alltoallv "
#define REQUIRED_BY_ALL " proto ngpus coll inplace "
#define NEWER_REQUIRED " outofplace minBytes maxBytes "

static const struct {
  int64_t steps, blocks, channels; /* the most in a tb, on a rank and in a plan */
  const char *collectives;
  const char *required; /* the further attributes of <algo> that weft takes as optional, and it does not */
} runtimes[] = {
    [PEER_MSCCL] = {.steps = 256,
                    .blocks = 216,
                    .channels = 32,
                    .collectives = " allreduce allgather alltoall broadcast reduce reduce_scatter custom ",
                    .required = " name "},
    [PEER_AZURE] =
        {.steps = 64, .blocks = 1024, .channels = 32, .collectives = NEWER_COLLECTIVES, .required = NEWER_REQUIRED},
    [PEER_RCCL] =
        {.steps = 64, .blocks = 64, .channels = 128, .collectives = NEWER_COLLECTIVES, .required = NEWER_REQUIRED},
};

enum { MSCCL_DEFAULT_MAX_BYTES = 1 << 27 };

/* A <copy> stands in a <gpu>, beside the tbs. */
enum { COPY_DEPTH = 2 };

/* The limits that all three share. */
enum {
  MAX_COUNT = 71,
  MAX_CHANNEL_BLOCKS = 32,
  MAX_RANK_ELEMENTS = 4096,
  MAX_ATTRIBUTES = 16,
  MAX_OFFSET = 32767,
  MAX_DEPID = 127
};

typedef struct {
  phrase type, source, target;
  int64_t target_offset, count, depid;
  bool publishes;
  place place;
} step_facts;

typedef struct {
  peer_check *check;
  uint32_t open_depth;     /* so many levels above the next element are known elements */
  uint32_t rank, elements; /* the rank at hand, and its elements so far */
  phrase protocol;
  uint64_t chunks, max_bytes;
  map channel_users;   /* by rank, direction and channel, how many tbs use it */
  step_facts previous; /* in this tb */
} auditor;

static bool is_among(const char *names, const char *name) {
  return strstr(names, phrase_of(" %s ", name).text) != NULL;
}

static void audit_sizes(auditor *auditor, const xml_element *element) {
  const plan *plan = &auditor->check->checked->plan;
  auditor->max_bytes = plan->max_bytes;
  if (auditor->check->peer != PEER_MSCCL) return;

  if (!xml_has(element, "maxBytes"))
    auditor->max_bytes = MSCCL_DEFAULT_MAX_BYTES;
  else if (!xml_integer(element, "maxBytes") || plan->min_bytes == plan->max_bytes)
    caution(auditor->check, element->place,
            "will choose this plan for no size, unless MSCCL_CONFIG overrides its range: there maxBytes is exclusive, "
            "and 0 is no wildcard");
  if (plan->serves[IN_PLACE] && plan->serves[OUT_OF_PLACE])
    caution(auditor->check, element->place, "ignores outofplace, and will use this plan only in place");
}

static void audit_required_attributes(peer_check *check, const xml_element *element) {
  static const char *const optional[] = {"name",    "proto",      "ngpus",    "coll",
                                         "inplace", "outofplace", "minBytes", "maxBytes"};
  phrase lacking = {""};
  for (size_t i = 0; i < COUNT_OF(optional); i++) {
    bool is_required = is_among(REQUIRED_BY_ALL, optional[i]) || is_among(runtimes[check->peer].required, optional[i]);
    if (is_required && !xml_has(element, optional[i])) lacking = phrase_of("%s %s", lacking.text, optional[i]);
  }
  if (*lacking.text) refuse(check, element->place, "requires these attributes of <algo>:%s", lacking.text);
}

/* MSCCL uses a plan that serves both placements only in place. */
static bool runs_out_of_place(const peer_check *check) {
  const plan *plan = &check->checked->plan;
  return check->peer == PEER_MSCCL ? !plan->serves[IN_PLACE] : plan->serves[OUT_OF_PLACE];
}

static status audit_algo(auditor *auditor, const xml_element *element) {
  peer_check *check = auditor->check;
  audit_required_attributes(check, element);
  if (runs_out_of_place(check) && check->out->reported[SEVERITY_WARNING][FAULT_POSTCONDITION])
    add_help(check->out, refuse(check, element->place, "makes no copy of the input, so the plan changes the caller's"),
             "weft convert --to msccl-xml writes a plan that leaves it alone");

  if (xml_has(element, "coll") && !is_among(runtimes[check->peer].collectives, xml_text(element, "coll").text))
    refuse(check, element->place, "does not know coll=\"%s\"; it knows%.*s", xml_text(element, "coll").text,
           (int)strlen(runtimes[check->peer].collectives) - 1, runtimes[check->peer].collectives);
  auditor->protocol = xml_has(element, "proto") ? xml_text(element, "proto") : phrase_of("Simple");
  if (!is_among(" Simple LL LL128 ", auditor->protocol.text))
    refuse(check, element->place, "knows only proto=\"Simple\", \"LL\" and \"LL128\", in that case");
  if (xml_integer(element, "nchannels") > runtimes[check->peer].channels)
    refuse(check, element->place, "has %" PRId64 " channels, and the plan %" PRId64, runtimes[check->peer].channels,
           xml_integer(element, "nchannels"));

  auditor->chunks = (uint64_t)xml_integer(element, "nchunksperloop");
  audit_sizes(auditor, element);
  return OK;
}

static status audit_gpu(auditor *auditor, const xml_element *element) {
  auditor->rank = (uint32_t)xml_integer(element, "id");
  auditor->elements = 0;
  const uint32_t *chunks = auditor->check->checked->plan.buffers[auditor->rank].chunks;
  int64_t input = xml_integer(element, "i_chunks"), output = xml_integer(element, "o_chunks");
  if (auditor->check->peer == PEER_MSCCL &&
      ((input && input != chunks[BUFFER_INPUT]) || (output && output != chunks[BUFFER_OUTPUT])))
    refuse(auditor->check, element->place, "requires i_chunks to be 0 or %u, and o_chunks 0 or %u",
           chunks[BUFFER_INPUT], chunks[BUFFER_OUTPUT]);
  return OK;
}

static void end_block(auditor *auditor) {
  if (strcmp(auditor->previous.type.text, "nop") == 0)
    caution(auditor->check, auditor->previous.place, "drops the nops at the end of a tb");
  auditor->previous = (step_facts){0};
}

static status count_channel_user(auditor *auditor, const xml_element *element, bool sends) {
  if (xml_integer(element, sends ? "send" : "recv") < 0) return OK;
  uint32_t *users;
  TRY(map_slot(&auditor->check->memory, &auditor->channel_users, pair_key(auditor->rank, sends),
               (uint64_t)xml_integer(element, "chan"), &users));
  *users = *users == NONE ? 1 : *users + 1;
  if (*users > MAX_CHANNEL_BLOCKS)
    refuse(auditor->check, element->place, "takes %d sending and %d receiving tbs on a channel of a rank",
           MAX_CHANNEL_BLOCKS, MAX_CHANNEL_BLOCKS);
  return OK;
}

static status audit_tb(auditor *auditor, const xml_element *element) {
  peer_check *check = auditor->check;
  end_block(auditor);
  if (xml_integer(element, "id") >= runtimes[check->peer].blocks)
    refuse(check, element->place, "takes %" PRId64 " tbs on a rank", runtimes[check->peer].blocks);
  TRY(count_channel_user(auditor, element, false));
  return count_channel_user(auditor, element, true);
}

/* The runtimes fold nops into the dependencies of the next step, and a run of `re` steps into one. */
static void audit_neighbours(peer_check *check, const step_facts *before, const step_facts *facts) {
  bool is_nop = strcmp(facts->type.text, "nop") == 0;
  if (is_nop && facts->depid < 0) refuse(check, facts->place, "miscounts the steps after a nop that has no dependency");
  if (!is_nop && facts->depid < 0 && strcmp(before->type.text, "nop") == 0)
    refuse(check, facts->place, "requires a dependency of the step after a nop");

  bool merges = strcmp(facts->type.text, "re") == 0 && strcmp(before->type.text, "re") == 0 && facts->depid < 0 &&
                !before->publishes && *facts->source.text == *before->source.text &&
                *facts->target.text == *before->target.text && facts->target_offset == before->target_offset;
  if (merges && facts->count != before->count)
    refuse(check, facts->place, "merges this step with the re before it, and gives both this cnt");
}

static status audit_step(auditor *auditor, const xml_element *element) {
  peer_check *check = auditor->check;
  step_facts facts = {.type = xml_text(element, "type"),
                      .source = xml_text(element, "srcbuf"),
                      .target = xml_text(element, "dstbuf"),
                      .target_offset = xml_integer(element, "dstoff"),
                      .count = xml_integer(element, "cnt"),
                      .depid = xml_integer(element, "depid"),
                      .publishes = xml_integer(element, "hasdep") != 0,
                      .place = element->place};
  const char *type = facts.type.text;
  if (!is_among(" s r rcs rrs rrc rrcs cpy re nop ", type) || !strchr("ios", *facts.source.text) ||
      !strchr("ios", *facts.target.text))
    refuse(check, element->place, "knows types and buffers only in lower case");
  if (check->peer == PEER_RCCL && is_among(" rcs rrs rrc rrcs ", type))
    add_help(check->out, refuse(check, element->place, "refuses steps of type %s at launch", type),
             "weft convert --to msccl-xml --target rccl rewrites them");

  if (xml_integer(element, "s") >= runtimes[check->peer].steps)
    refuse(check, element->place, "takes %" PRId64 " steps in a tb", runtimes[check->peer].steps);
  if (facts.count > MAX_COUNT) refuse(check, element->place, "takes a cnt of at most %d", MAX_COUNT);
  if ((xml_integer(element, "srcoff") > MAX_OFFSET && !is_among(" r rcs nop ", type)) ||
      (facts.target_offset > MAX_OFFSET && !is_among(" s rrs nop ", type)))
    refuse(check, element->place, "silently wraps an offset above %d", MAX_OFFSET);
  if (facts.depid > MAX_DEPID) refuse(check, element->place, "silently wraps a depid above %d", MAX_DEPID);

  audit_neighbours(check, &auditor->previous, &facts);
  auditor->previous = facts;
  return OK;
}

/* The runtimes skip a <copy>, which does no harm only where it copies a chunk onto itself. */
static void audit_copy(const auditor *auditor, const xml_element *element) {
  peer_check *check = auditor->check;
  placement where = runs_out_of_place(check) ? OUT_OF_PLACE : IN_PLACE;
  operand from = {.rank = auditor->rank, .cell = (uint32_t)xml_integer(element, "i_off"), .buffer = BUFFER_INPUT};
  operand to = {.rank = auditor->rank, .cell = (uint32_t)xml_integer(element, "o_off"), .buffer = BUFFER_OUTPUT};
  from = plan_resolve(&check->checked->plan, where, from);
  to = plan_resolve(&check->checked->plan, where, to);
  if (from.buffer != to.buffer || from.cell != to.cell)
    add_help(check->out, refuse(check, element->place, "skips <copy>, and so never copies this chunk"),
             "weft convert --to msccl-xml writes it as a step");
}

static status visit(void *context, xml_element *element) {
  static const struct {
    const char *name;
    status (*audit)(auditor *state, const xml_element *element);
  } levels[] = {{"algo", audit_algo}, {"gpu", audit_gpu}, {"tb", audit_tb}, {"step", audit_step}};
  auditor *state = context;
  if (element->depth > state->open_depth || element->depth >= COUNT_OF(levels)) return OK;
  state->open_depth = element->depth;
  if (element->depth == COPY_DEPTH && strcmp(element->name, "copy") == 0) audit_copy(state, element);
  if (strcmp(element->name, levels[element->depth].name) != 0) return OK;
  state->open_depth++;

  state->elements++;
  if (element->attribute_count > MAX_ATTRIBUTES)
    refuse(state->check, element->place, "takes %d attributes in an element", MAX_ATTRIBUTES);
  if (state->elements > MAX_RANK_ELEMENTS)
    refuse(state->check, element->place, "holds about %d elements for a rank", MAX_RANK_ELEMENTS);
  return levels[element->depth].audit(state, element);
}

status check_msccl_elements(peer_check *check) {
  auditor auditor = {.check = check};
  bool well_formed;
  plan_text source = {.text = check->checked->source, .recoded = check->checked->saved.recoded};
  TRY(xml_read(source, visit, &auditor, check->out, &well_formed));
  end_block(&auditor);
  return check_msccl_buffering(check, auditor.protocol.text, auditor.chunks, auditor.max_bytes);
}
