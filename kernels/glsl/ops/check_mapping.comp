#version 460
// check_mapping.comp: counts up to `rounds` in the mailbox, and waits for the host to repeat each
// number in a reply of its own. The result is how many replies came, each within `turns`.
#define ARGUMENTS CHECK_MAPPING_ARGUMENTS
#include "common.glsl"
#include "mailbox.glsl"

void main() {
    if (thread_id() != 0) return;
    uint done = 0;
    for (; done < rounds; done++) {
        Mapped(mailbox).at[ZN_MAIL_POSTED] = done + 1;
        if (!await_reply(row_at(reply, done, 4 * ZN_REPLY_CHECKSUMS), done + 1, turns, result))
            break;
    }
    OutWords(result).at[0] = done;
}
