/* Typed access to a JSON document that knows the path to each value. A value that is missing or of the wrong type is
 * reported once, as a `syntax` error, and reads as absent, empty or zero from then on. */
#ifndef WEFT_FORMATS_JSON_H
#define WEFT_FORMATS_JSON_H

#include <jansson.h>

#include "compiler-tools/ir/diagnostics.h"
#include "support/file.h"

/* Refers to its parent, which must outlive it. Children inherit `place`. */
typedef struct node {
  json_t *value; /* NULL where absent */
  const struct node *parent;
  const char *key; /* NULL in an array */
  size_t index;
  place place;
  diagnostics *out;
} node;

/* Malformed text gives a root without a value. The caller releases the value. */
status node_parse(bytes text, diagnostics *out, node *root);

void node_report(const node *at, severity level, fault_kind kind, const char *format, ...) PRINTF_LIKE(4);
#define node_error(at, ...) node_report(at, SEVERITY_ERROR, __VA_ARGS__)

node node_optional(const node *object, const char *key);
node node_member(const node *object, const char *key);
node node_element(const node *array, size_t index);
/* Checks that the value is an object, and makes it absent if it is not. */
node node_object(node at);

size_t node_length(const node *array);
const char *node_string(const node *at);
uint32_t node_choice(const node *at, const char *const *choices, size_t count); /* or NONE */
bool node_bool(const node *at);
/* Exact up to 2^53, rounded above that and clamped to 63 bits. */
int64_t node_integer(const node *at, int64_t absent);
/* Reports a `bounds` error, and gives NONE, unless the value is from 0 to count - 1. */
uint32_t node_index(const node *at, size_t count, const char *table);

#endif
