/* A builder holds a document in weft's format, so that a built plan is read and verified like any other. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/format.h"
#include "runtime/base/api.h"

struct weft_builder {
  json_t *document;
};

static status unless_out_of_memory(bool done) { return done ? OK : FAIL(ERROR_MEMORY, "out of memory for a plan"); }

static status add_keys(json_t *object, const char *text, const char *field) {
  json_error_t error;
  if (!text) return OK;
  json_t *more = json_loads(text, JSON_REJECT_DUPLICATES, &error);
  status result = json_is_object(more) ? unless_out_of_memory(json_object_update(object, more) == 0)
                                       : FAIL(ERROR_ARGUMENT, "`%s` is not a JSON object%s%s", field, more ? "" : ": ",
                                              more ? "" : error.text);
  json_decref(more);
  return result;
}

static status create(const weft_builder_options *given, weft_builder **result) {
  weft_builder_options o;
  json_error_t error;
  REQUIRE(result);
  *result = NULL;
  REQUIRE(given);
  TRY(struct_read("weft_builder_options", given, &o, sizeof o));
  if ((uint32_t)o.collective >= COLLECTIVE_COUNT)
    return FAIL(ERROR_ARGUMENT, "%d is no collective that a plan can have", o.collective);
  json_t *document =
      json_pack_ex(&error, 0, "{si ss ss si si ss}", "weft", WEFT_FORMAT_VERSION, "name", o.name ? o.name : "",
                   "collective", collectives[o.collective].name, "ranks", o.ranks, "chunks", o.chunks ? o.chunks : 1,
                   "placement", o.in_place && o.out_of_place ? "both" : placement_names[o.in_place != 0]);
  if (!document && json_error_code(&error) == json_error_invalid_utf8)
    return FAIL(ERROR_ARGUMENT, "the name is not UTF-8");
  status made = document ? add_keys(document, o.header, "header") : unless_out_of_memory(false);
  if (made == OK) made = unless_out_of_memory((*result = malloc(sizeof **result)) != NULL);
  if (made == OK && *result) (*result)->document = json_incref(document);
  json_decref(document);
  return made;
}

weft_status weft_builder_create(const weft_builder_options *options, weft_builder **builder) {
  return to_public(create(options, builder));
}

static status add_chunks(json_t *object, const char *key, const weft_chunk *chunks, int count) {
  static const char letters[] = "iosp";
  if (count < 0 || (count && !chunks)) return FAIL(ERROR_ARGUMENT, "`%s` does not hold %d chunks", key, count);
  json_t *list = json_array();
  TRY(unless_out_of_memory(json_object_set_new(object, key, list) == 0));
  for (const weft_chunk *c = chunks; count--; c++) {
    if ((uint32_t)c->buffer > WEFT_MESSAGE) return FAIL(ERROR_ARGUMENT, "%d is no weft_buffer", c->buffer);
    json_t *text = c->buffer == WEFT_MESSAGE ? json_sprintf("rank %d channel %d", c->rank, c->index)
                                             : json_sprintf(c->cell ? "%d:%c[%d].%d" : "%d:%c[%d]", c->rank,
                                                            letters[c->buffer], c->index, c->cell);
    TRY(unless_out_of_memory(json_array_append_new(list, text) == 0));
  }
  return OK;
}

static status describe_move(const weft_move *given, json_t *object) {
  weft_move m;
  TRY(struct_read("weft_move", given, &m, sizeof m));
  if (m.from_count || m.to_count) {
    TRY(add_chunks(object, "from", m.from, m.from_count));
    TRY(add_chunks(object, "to", m.to, m.to_count));
  }
  if (m.count) TRY(unless_out_of_memory(json_object_set_new(object, "count", json_integer(m.count)) == 0));
  return add_keys(object, m.more, "more");
}

/* Takes over the entry. */
static status append(json_t *owner, const char *key, json_t *entry) {
  if (!json_object_get(owner, key)) json_object_set_new(owner, key, json_array());
  if (json_object_get(owner, key) && !json_is_array(json_object_get(owner, key))) {
    json_decref(entry);
    return FAIL(ERROR_ARGUMENT, "\"%s\" has been given, and not as a list", key);
  }
  return unless_out_of_memory(json_array_append_new(json_object_get(owner, key), entry) == 0);
}

static status add_move(json_t *owner, const char *key, const weft_move *move) {
  REQUIRE(move);
  json_t *entry = json_object();
  status result = entry ? describe_move(move, entry) : unless_out_of_memory(false);
  if (result == OK) return append(owner, key, entry);
  json_decref(entry);
  return result;
}

static status no_builder(void) { return FAIL(ERROR_ARGUMENT, "the argument `builder` is NULL"); }

weft_status weft_builder_move(weft_builder *builder, const weft_move *move) {
  return to_public(builder ? add_move(builder->document, "moves", move) : no_builder());
}

weft_status weft_builder_result(weft_builder *builder, const weft_move *result) {
  return to_public(builder ? add_move(builder->document, "result", result) : no_builder());
}

weft_status weft_builder_lane(weft_builder *builder, int rank) {
  return to_public(builder ? append(builder->document, "lanes", json_pack("{si s[]}", "rank", rank, "steps"))
                           : no_builder());
}

weft_status weft_builder_step(weft_builder *builder, int lane_number, const weft_move *step_given) {
  if (!builder) return to_public(no_builder());
  json_t *owner = json_array_get(json_object_get(builder->document, "lanes"), (size_t)lane_number);
  return to_public(owner ? add_move(owner, "steps", step_given)
                         : FAIL(ERROR_ARGUMENT, "lane %d has not been added", lane_number));
}

weft_status weft_builder_finish(const weft_builder *builder, weft_plan **result) {
  if (!builder) return to_public(no_builder());
  char *text = json_dumps(builder->document, JSON_COMPACT);
  weft_status loaded =
      text ? weft_plan_load_memory(text, strlen(text), "<builder>", result) : to_public(unless_out_of_memory(false));
  free(text);
  return loaded;
}

void weft_builder_free(weft_builder *builder) {
  if (builder) json_decref(builder->document);
  free(builder);
}
