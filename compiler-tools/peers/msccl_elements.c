/* What each runtime demands of the elements of a valid XML plan. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/formats/xml.h"
#include "compiler-tools/peers/rules.h"

/* In a list of names, each stands between blanks. */
#define NEWER_COLLECTIVES                                                                                              \
  " allreduce allgather alltoall broadcast reduce reducescatter gather scatter send recv alltoallv "
#define NEWER_REQUIRED " outofplace minBytes maxBytes "

static const struct {
  int64_t steps, blocks, channels; /* the most in a tb, on a rank and in a plan */
  const char *collectives;
  const char *required; /* the attributes of <algo> that weft takes as optional, and it does not */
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

static void audit_sizes(auditor *a, const xml_element *e) {
  const plan *p = &a->check->checked->plan;
  a->max_bytes = p->max_bytes;
  if (a->check->peer != PEER_MSCCL) return;

  if (!xml_has(e, "maxBytes"))
    a->max_bytes = MSCCL_DEFAULT_MAX_BYTES;
  else if (!xml_integer(e, "maxBytes") || p->min_bytes == p->max_bytes)
    caution(a->check, e->place,
            "will choose this plan for no size, unless MSCCL_CONFIG overrides its range: there maxBytes is exclusive, "
            "and 0 is no wildcard");
  if (p->serves[IN_PLACE] && p->serves[OUT_OF_PLACE])
    caution(a->check, e->place, "ignores outofplace, and will use this plan only in place");
}

static status audit_algo(auditor *a, const xml_element *e) {
  static const char *const optional[] = {"name", "outofplace", "minBytes", "maxBytes"};
  peer_check *c = a->check;
  phrase lacking = {""}, name = xml_text(e, "coll");
  for (size_t i = 0; i < COUNT_OF(optional); i++)
    if (is_among(runtimes[c->peer].required, optional[i]) && !xml_has(e, optional[i]))
      lacking = phrase_of("%s %s", lacking.text, optional[i]);
  if (*lacking.text) refuse(c, e->place, "requires these attributes of <algo>:%s", lacking.text);

  if (!is_among(runtimes[c->peer].collectives, name.text))
    refuse(c, e->place, "does not know coll=\"%s\"; it knows%.*s", name.text,
           (int)strlen(runtimes[c->peer].collectives) - 1, runtimes[c->peer].collectives);
  a->protocol = xml_text(e, "proto");
  if (!is_among(" Simple LL LL128 ", a->protocol.text))
    refuse(c, e->place, "knows only proto=\"Simple\", \"LL\" and \"LL128\", in that case");
  if (xml_integer(e, "nchannels") > runtimes[c->peer].channels)
    refuse(c, e->place, "has %" PRId64 " channels, and the plan %" PRId64, runtimes[c->peer].channels,
           xml_integer(e, "nchannels"));

  a->chunks = (uint64_t)xml_integer(e, "nchunksperloop");
  audit_sizes(a, e);
  return OK;
}

static status audit_gpu(auditor *a, const xml_element *e) {
  a->rank = (uint32_t)xml_integer(e, "id");
  a->elements = 0;
  const uint32_t *chunks = a->check->checked->plan.buffers[a->rank].chunks;
  int64_t input = xml_integer(e, "i_chunks"), output = xml_integer(e, "o_chunks");
  if (a->check->peer == PEER_MSCCL &&
      ((input && input != chunks[BUFFER_INPUT]) || (output && output != chunks[BUFFER_OUTPUT])))
    refuse(a->check, e->place, "requires i_chunks to be 0 or %u, and o_chunks 0 or %u", chunks[BUFFER_INPUT],
           chunks[BUFFER_OUTPUT]);
  return OK;
}

static void end_block(auditor *a) {
  if (strcmp(a->previous.type.text, "nop") == 0)
    caution(a->check, a->previous.place, "drops the nops at the end of a tb");
  a->previous = (step_facts){0};
}

static status count_channel_user(auditor *a, const xml_element *e, bool sends) {
  if (xml_integer(e, sends ? "send" : "recv") < 0) return OK;
  uint32_t *users;
  TRY(map_slot(&a->check->memory, &a->channel_users, pair_key(a->rank, sends), (uint64_t)xml_integer(e, "chan"),
               &users));
  *users = *users == NONE ? 1 : *users + 1;
  if (*users > MAX_CHANNEL_BLOCKS)
    refuse(a->check, e->place, "takes %d sending and %d receiving tbs on a channel of a rank", MAX_CHANNEL_BLOCKS,
           MAX_CHANNEL_BLOCKS);
  return OK;
}

static status audit_tb(auditor *a, const xml_element *e) {
  peer_check *c = a->check;
  end_block(a);
  if (xml_integer(e, "id") >= runtimes[c->peer].blocks)
    refuse(c, e->place, "takes %" PRId64 " tbs on a rank", runtimes[c->peer].blocks);
  TRY(count_channel_user(a, e, false));
  return count_channel_user(a, e, true);
}

/* The runtimes fold nops into the dependencies of the next step, and a run of `re` steps into one. */
static void audit_neighbours(peer_check *c, const step_facts *before, const step_facts *s) {
  bool is_nop = strcmp(s->type.text, "nop") == 0;
  if (is_nop && s->depid < 0) refuse(c, s->place, "miscounts the steps after a nop that has no dependency");
  if (!is_nop && s->depid < 0 && strcmp(before->type.text, "nop") == 0)
    refuse(c, s->place, "requires a dependency of the step after a nop");

  bool merges = strcmp(s->type.text, "re") == 0 && strcmp(before->type.text, "re") == 0 && s->depid < 0 &&
                !before->publishes && *s->source.text == *before->source.text &&
                *s->target.text == *before->target.text && s->target_offset == before->target_offset;
  if (merges && s->count != before->count)
    refuse(c, s->place, "merges this step with the re before it, and gives both this cnt");
}

static status audit_step(auditor *a, const xml_element *e) {
  peer_check *c = a->check;
  step_facts s = {.type = xml_text(e, "type"),
                  .source = xml_text(e, "srcbuf"),
                  .target = xml_text(e, "dstbuf"),
                  .target_offset = xml_integer(e, "dstoff"),
                  .count = xml_integer(e, "cnt"),
                  .depid = xml_integer(e, "depid"),
                  .publishes = xml_integer(e, "hasdep") != 0,
                  .place = e->place};
  const char *type = s.type.text;
  if (!is_among(" s r rcs rrs rrc rrcs cpy re nop ", type) || !strchr("ios", *s.source.text) ||
      !strchr("ios", *s.target.text))
    refuse(c, e->place, "knows types and buffers only in lower case");
  if (c->peer == PEER_RCCL && is_among(" rcs rrs rrc rrcs ", type))
    add_help(c->out, refuse(c, e->place, "refuses steps of type %s at launch", type),
             "weft convert --to msccl-xml --target rccl rewrites them");

  if (xml_integer(e, "s") >= runtimes[c->peer].steps)
    refuse(c, e->place, "takes %" PRId64 " steps in a tb", runtimes[c->peer].steps);
  if (s.count > MAX_COUNT) refuse(c, e->place, "takes a cnt of at most %d", MAX_COUNT);
  if ((xml_integer(e, "srcoff") > MAX_OFFSET && !is_among(" r rcs nop ", type)) ||
      (s.target_offset > MAX_OFFSET && !is_among(" s rrs nop ", type)))
    refuse(c, e->place, "silently wraps an offset above %d", MAX_OFFSET);
  if (s.depid > MAX_DEPID) refuse(c, e->place, "silently wraps a depid above %d", MAX_DEPID);

  audit_neighbours(c, &a->previous, &s);
  a->previous = s;
  return OK;
}

static status visit(void *context, xml_element *e) {
  static const struct {
    const char *name;
    status (*audit)(auditor *a, const xml_element *e);
  } levels[] = {{"algo", audit_algo}, {"gpu", audit_gpu}, {"tb", audit_tb}, {"step", audit_step}};
  auditor *a = context;
  if (e->depth > a->open_depth || e->depth >= COUNT_OF(levels)) return OK;
  a->open_depth = e->depth;
  if (strcmp(e->name, levels[e->depth].name) != 0) return OK;
  a->open_depth++;

  a->elements++;
  if (e->attribute_count > MAX_ATTRIBUTES)
    refuse(a->check, e->place, "takes %d attributes in an element", MAX_ATTRIBUTES);
  if (a->elements > MAX_RANK_ELEMENTS)
    refuse(a->check, e->place, "holds about %d elements for a rank", MAX_RANK_ELEMENTS);
  return levels[e->depth].audit(a, e);
}

status check_msccl_elements(peer_check *c) {
  auditor a = {.check = c};
  bool well_formed;
  plan_text source = {.text = c->checked->source, .recoded = c->checked->saved.recoded};
  TRY(xml_read(source, visit, &a, c->out, &well_formed));
  end_block(&a);
  return check_msccl_buffering(c, a.protocol.text, a.chunks, a.max_bytes);
}
