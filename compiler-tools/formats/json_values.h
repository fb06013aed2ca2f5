/* JSON values from text, and for what weft prints. */
#ifndef WEFT_FORMATS_JSON_VALUES_H
#define WEFT_FORMATS_JSON_VALUES_H

#include <jansson.h>

#include "compiler-tools/formats/parsers.h"
#include "compiler-tools/ir/place.h"
#include "support/file.h"

/* Malformed text gives OK and no value. A key may not be repeated. */
status json_load(bytes text, size_t flags, json_t **value, json_error_t *error);
/* Takes text however it was saved. A fault gives ERROR_FILE, and a message that begins with its line. */
status json_parse_text(bytes text, json_t **root);

/* A JSON string of any bytes: what is not UTF-8 becomes '?'. */
json_t *json_text(const char *text);
/* Adds the parts of a place that it has. */
void json_set_place(json_t *object, place where);

#endif
