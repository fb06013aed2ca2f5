/* Typed access to a JSON document that knows the path to each value. A value that is missing or of the wrong type is
 * reported once, as a `syntax` error, and reads as absent, empty or zero from then on. */
#ifndef WEFT_FORMATS_JSON_H
#define WEFT_FORMATS_JSON_H

#include "compiler-tools/formats/json_text.h"
#include "compiler-tools/ir/diagnostics.h"
#include "support/file.h"

/* A parsed text, which owns its values. A zeroed one is empty. */
typedef struct {
  json_t *value;
  arena memory;
  map lines; /* by address, of each value that is not on its parent's line */
} document;

/* A value and the way to it. It refers to its parent and its document, which must outlive it. Children inherit `place`,
 * but for its line. */
typedef struct node {
  json_t *value; /* NULL where absent */
  const struct node *parent;
  const char *key; /* NULL in an array */
  size_t index;
  place place;
  diagnostics *out;
  const document *document;
} node;

/* Malformed text gives a root without a value. Free the document whatever the status. */
status node_parse(bytes text, diagnostics *out, document *parsed, node *root);
void document_free(document *parsed);

/* An array in the outermost object that may be too long to hold parsed, and is read an element at a time. */
typedef struct {
  node array;
  json_cursor unread; /* or empty, where the array was parsed with the rest */
  size_t size, index;
  document element;
} node_stream;

/* Parses all but the elements of that array. Free both documents whatever the status. */
status node_parse_around(bytes text, const char *key, diagnostics *out, document *parsed, node *root,
                         node_stream *stream);
/* The element holds until the next call. After the last it has no value. */
status node_stream_next(node_stream *stream, node *element);

/* Reports a fault at a value's place, with its JSON pointer. */
void node_report(const node *at, severity level, fault_kind kind, const char *format, ...) PRINTF_LIKE(4);
#define node_error(at, ...) node_report(at, SEVERITY_ERROR, __VA_ARGS__)

/* Gives a member of an object. A null counts as absent. */
node node_optional(const node *object, const char *key);
/* The same in an object whose unknown keys are ignored: warns of one that looks misspelt. */
node node_optional_among_any(const node *object, const char *key);
/* Gives a member that must be there. */
node node_member(const node *object, const char *key);
node node_element(const node *array, size_t index);
/* These read a value that may be a list or stand alone, as a list of one. An absent one has no items. */
size_t node_item_count(const node *list);
node node_item(const node *list, size_t index);
/* Reports each key that is not among `keys`, since a misspelt one would otherwise be a silent default. */
void node_refuse_other_keys(const node *object, const char *const *keys, size_t count);
/* Checks that the value is an object, and makes it absent if it is not. */
node node_object(node at);

/* These read a value of one type. They report one of another type, but not an absent one. */
size_t node_length(const node *array);
const char *node_string(const node *at);
uint32_t node_choice(const node *at, const char *const *choices, size_t count); /* or NONE */
bool node_bool(const node *at);
/* Exact up to 2^53, rounded above that and clamped to 63 bits. */
int64_t node_integer(const node *at, int64_t absent);
/* Reports a `bounds` error below the range and a `limit` above it, and then gives `absent`. */
uint32_t node_count(const node *at, uint32_t absent, uint32_t least, uint32_t most);
double node_real(const node *at, double absent);
/* Reports a `bounds` error, and gives NONE, unless the value is from 0 to count - 1. */
uint32_t node_index(const node *at, size_t count, const char *table);

#endif
