// Tells whether the kernel would keep the current process's own user from debugging it. If so, the daemon
// hides its profile from that user. It is asked here because a short process is gone before the daemon could
// look.
#pragma once

#include "bpf/core/shared.bpf.h"

// AP_GUARDED or 0. Any change of user clears the flag too. Older kernels forget it before they report an
// exit.
static __always_inline __u16 guarded_unless_dumpable(void) {
  enum { DUMPABLE_BITS = 3 };
  const struct task_struct* task = bpf_get_current_task_btf();
  const struct task_struct___exec_state* newer = (const void*)task;
  if (bpf_core_field_exists(newer->exec_state))
    return newer->exec_state->dumpable == TASK_DUMPABLE_OWNER ? 0 : AP_GUARDED;
  const struct mm_struct___flag_words* words = (const void*)task->mm;
  if (!words) return 0;
  const __u64 flags = bpf_core_field_exists(words->flags.__mm_flags)
                          ? words->flags.__mm_flags[0]
                          : ((const struct mm_struct___one_flag_word*)words)->flags;
  return (flags & DUMPABLE_BITS) == TASK_DUMPABLE_OWNER ? 0 : AP_GUARDED;
}

// The same for a new program, which may have gained ids or capabilities. Those that count only in a namespace
// that the user made are no privilege.
static __always_inline __u16 guarded_if_privileged(void) {
  const struct cred* rights = ((const struct task_struct___credentials*)bpf_get_current_task_btf())->cred;
  const __u32 user = rights->uid.val, group = rights->gid.val;
  __u64 capabilities = 0;
  bpf_core_read(&capabilities, sizeof capabilities, &rights->cap_permitted);
  if (rights->euid.val != user || rights->suid.val != user || rights->egid.val != group ||
      rights->sgid.val != group || (capabilities && rights->user_ns->owner.val != user)) {
    return AP_GUARDED;
  }
  return guarded_unless_dumpable();
}
