#include <string.h>

#include "compiler-tools/draw/draw.h"

phrase bytes_text(double size) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++) size /= 1024;
  return phrase_of("%.4g %s", size, units[unit]);
}

/* The bytes of the character that the text begins with, or 0 if XML could not hold it. */
static size_t character_length(const unsigned char *at) {
  static const uint32_t least[] = {0, ' ', 0x80, 0x800, 0x10000};
  size_t length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
  uint32_t code = length == 1 ? *at : *at & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) || (code | 1) == 0xffff ? 0
                                                                                                              : length;
}

void write_escaped(const char *text, bool in_json, FILE *stream) {
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    size_t length = character_length(at);
    if (length == 1 && strchr("<>&\"'\\", *at))
      fprintf(stream, in_json ? "\\u%04x" : "&#%u;", *at);
    else
      fwrite(length ? (const char *)at : "?", 1, max_u64(length, 1), stream);
    at += max_u64(length, 1);
  }
}
