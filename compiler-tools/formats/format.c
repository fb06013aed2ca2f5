#include "compiler-tools/formats/format.h"

#include <string.h>

#include "compiler-tools/formats/json_text.h"
#include "compiler-tools/formats/text.h"

/* The first row that fits a text decides its format. */
static const struct {
  char first_character;
  const char *key; /* unless NULL, the outermost object must have it */
  status (*read)(plan_text source, reading *result, diagnostics *out);
} formats[] = {
    {'<', NULL, msccl_xml_read},           {'{', "weft", weft_json_read},        {'{', "gpus", mscclpp_json_read},
    {'{', "msccl_type", solver_json_read}, {'{', "sccl_type", solver_json_read}, {'{', "moves", weft_json_read},
    {'{', "lanes", weft_json_read},        {'{', NULL, mscclpp_json_read},
};

static bool is_compressed(bytes text) {
  static const char XZ_MAGIC[4] = {'\xfd', '7', 'z', 'X'}, GZIP_MAGIC[2] = {'\x1f', '\x8b'};
  if (text.size < sizeof XZ_MAGIC) return false;
  return memcmp(text.at, XZ_MAGIC, sizeof XZ_MAGIC) == 0 || memcmp(text.at, GZIP_MAGIC, sizeof GZIP_MAGIC) == 0;
}

static const char *why_unknown(bytes text) {
  bool has_zero_byte = text.size && memchr(text.at, 0, text.size);
  if (!text_first_character(text) && !has_zero_byte) return "the file is empty";
  if (is_compressed(text)) return "the file is compressed; unpack it first";
  return "the file is neither MSCCL XML, which begins with <, nor the JSON of MSCCL++, the solver or weft, which "
         "begins with {";
}

status format_read(arena *memory, bytes *text, text_form *saved, reading *result, diagnostics *out) {
  TRY(text_decode(memory, text, saved, out));
  if (has_errors(out)) return OK;

  plan_text source = {.text = *text, .recoded = saved->recoded};
  char first = text_first_character(*text);
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    json_cursor cursor = cursor_at_start(*text);
    if (formats[i].first_character == first && (!formats[i].key || cursor_find_member(&cursor, formats[i].key)))
      return formats[i].read(source, result, out);
  }

  report_error(out, FAULT_SYNTAX, NOWHERE, "%s", why_unknown(*text));
  return OK;
}

void reading_drop_variants(reading *result) {
  for (uint32_t i = 0; i < MAX_VARIANTS; i++) plan_free(&result->variants[i].plan);
  result->variant_count = 0;
}
