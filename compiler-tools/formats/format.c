#include "compiler-tools/formats/format.h"

#include <string.h>

#include "compiler-tools/formats/json_text.h"
#include "compiler-tools/formats/text.h"

static const struct {
  char first_character;
  const char *key; /* unless NULL, of its outermost object */
  status (*read)(plan_text source, reading *result, diagnostics *out);
} formats[] = {
    {'<', NULL, msccl_xml_read},    {'{', "weft", weft_json_read},  {'{', "gpus", mscclpp_json_read},
    {'{', "moves", weft_json_read}, {'{', "lanes", weft_json_read}, {'{', NULL, mscclpp_json_read},
};

static bool is_compressed(bytes text) {
  return text.size >= 4 && (memcmp(text.at, "\3757zX", 4) == 0 || memcmp(text.at, "\x1f\x8b", 2) == 0);
}

status format_read(arena *memory, bytes *text, text_form *saved, reading *result, diagnostics *out) {
  TRY(text_decode(memory, text, saved, out));
  if (has_errors(out)) return OK;
  plan_text source = {*text, saved->recoded};
  char first = text_first_character(*text);
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    json_cursor c = {text->at, text->at + text->size, 1};
    if (formats[i].first_character == first && (!formats[i].key || cursor_find_member(&c, formats[i].key)))
      return formats[i].read(source, result, out);
  }
  report_error(out, FAULT_SYNTAX, NOWHERE, "%s",
               !first && !(text->size && memchr(text->at, 0, text->size)) ? "the file is empty"
               : is_compressed(*text)
                   ? "the file is compressed; unpack it first"
                   : "the file is neither MSCCL XML, which begins with <, nor MSCCL++ JSON or weft's, "
                     "which begin with {");
  return OK;
}

void reading_drop_variants(reading *result) {
  for (uint32_t i = 0; i < MAX_VARIANTS; i++) plan_free(&result->variants[i].plan);
  result->variant_count = 0;
}
