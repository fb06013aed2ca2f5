/* MSCCL and its descendants parse only a subset of XML. */
#include <string.h>

#include "compiler-tools/peers/rules.h"

void check_msccl_text(peer_check *c) {
  bytes text = c->checked->source;
  const char *end = text.at + text.size, *comment_end = text.at;
  place where = {1, NONE, NONE, NONE, NONE};
  bool in_tag = false, in_value = false;
  if (c->checked->saved.recoded) refuse(c, where, "reads neither UTF-16 nor a byte-order mark");
  for (const char *at = text.at; at < end; where.line += *at++ == '\n') {
    if (at >= comment_end && end - at >= 4 && memcmp(at, "<!--", 4) == 0)
      comment_end = memmem(at, (size_t)(end - at), "-->", 3);
    if (!comment_end) return;
    if (at < comment_end) continue;
    in_value ^= in_tag && *at == '"';
    if (*at == '&') refuse(c, where, "reads no entities");
    if (in_value) continue;
    if (*at == '\t') refuse(c, where, "reads no tabs");
    if (*at == '?' && at > text.at && at[-1] == '<') refuse(c, where, "reads no <?xml?> line");
    if (in_tag && *at == '\'') refuse(c, where, "reads only double quotes");
    if (in_tag && *at == '\n') refuse(c, where, "reads no line break inside a tag");
    in_tag = *at == '<' || (in_tag && *at != '>');
  }
}
