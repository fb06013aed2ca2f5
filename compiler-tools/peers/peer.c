#include <stdarg.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/peers/rules.h"

const char *const peer_names[PEERS] = {
    [PEER_MSCCL] = "msccl", [PEER_AZURE] = "msccl-azure", [PEER_RCCL] = "rccl", [PEER_MSCCLPP] = "mscclpp"};

enum { MAX_MESSAGE_BYTES = 512 };

diagnostic *break_rule(peer_check *c, severity level, place where, const char *format, ...) {
  static const char *const titles[PEERS] = {
      [PEER_MSCCL] = "MSCCL", [PEER_AZURE] = "Azure's MSCCL", [PEER_RCCL] = "RCCL", [PEER_MSCCLPP] = "MSCCL++"};
  uint32_t *said;
  if (map_slot(&c->memory, &c->said, (uintptr_t)format, 0, &said) != OK) {
    c->out->out_of_memory = true;
    return NULL;
  }
  if (*said != NONE) return NULL;
  *said = 0;

  char message[MAX_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return report(c->out, level, ADVICE_TARGET, where, "%s %s", titles[c->peer], message);
}

static status apply_rules(peer_check *c) {
  const plan *p = &c->checked->plan;
  const dialect *needed = c->peer == PEER_MSCCLPP ? &mscclpp_words : &msccl_xml_words;
  if (p->dialect != needed) {
    phrase help = phrase_of("weft convert --to %s --target %s writes a plan that fits, or says why there is none",
                            needed->name, peer_names[c->peer]);
    add_help(c->out, refuse(c, p->place, "reads only %s", needed->name), help.text);
    return OK;
  }

  if (c->peer == PEER_MSCCLPP) {
    TRY(check_mscclpp_ops(c));
    return check_mscclpp_order(c);
  }
  check_msccl_text(c);
  return check_msccl_elements(c);
}

status check_for_peer(checked_plan *checked, peer_runtime peer, bool *fits) {
  peer_check c = {.checked = checked, .peer = peer, .out = &checked->diagnostics};
  status result = checked->valid ? apply_rules(&c) : OK;
  arena_free(&c.memory);

  diagnostics_settle(c.out);
  *fits = checked->runnable && !c.out->reported[SEVERITY_ERROR][ADVICE_TARGET];
  return result == OK && c.out->out_of_memory ? FAIL(ERROR_MEMORY, "out of memory for diagnostics") : result;
}
