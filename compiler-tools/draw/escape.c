#include <string.h>

#include "compiler-tools/draw/draw.h"
#include "compiler-tools/formats/text.h"

phrase bytes_text(double size) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++) size /= 1024;
  return phrase_of("%.4g %s", size, units[unit]);
}

/* XML has no surrogates, and neither of the last two codes of the basic plane. */
static bool is_xml_character(uint32_t code) {
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code <= 0x10ffff && !is_surrogate && code != 0xfffe && code != 0xffff;
}

/* The bytes of the UTF-8 character that the text begins with, or 0 if XML could not hold it. */
static size_t character_length(const unsigned char *at) {
  /* By length, the least code that may have it. A lower one is a control character, or has a shorter form. */
  static const uint32_t min_codes[] = {[1] = ' ', [2] = 0x80, [3] = 0x800, [4] = 0x10000};
  size_t length = utf8_length(*at);
  if (!length) return 0;

  /* The first byte has the code's highest bits below its tag. Each further one has the tag 10 and six more. */
  uint32_t code = length == 1 ? *at : *at & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  return code >= min_codes[length] && is_xml_character(code) ? length : 0;
}

void write_escaped(const char *text, bool in_json, FILE *stream) {
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    size_t length = character_length(at);
    if (!length)
      fputc('?', stream);
    else if (length == 1 && strchr("<>&\"'\\", *at))
      fprintf(stream, in_json ? "\\u%04x" : "&#%u;", *at);
    else
      fwrite(at, 1, length, stream);
    at += max_u64(length, 1);
  }
}
