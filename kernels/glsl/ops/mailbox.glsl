// mailbox.glsl: access to memory that the host reads or writes while a kernel runs.
#include "mailbox.def"

VIEW(queuefamilycoherent volatile, Mapped, uint, 4);

// Waits until a reply has that number, for about so many turns. A turn reads the word at `idle`,
// in the device's memory.
bool await_reply(Address reply, uint number, uint turns, Address idle) {
    uint spent = 0, noise = 0;
    for (uint copy = 0; copy < ZN_REPLY_COPIES && spent < turns; copy++) {
        uint pause = min(1 + spent / 32, turns - spent);
        // Each load's address waits for the one before it, so that they cannot overlap. No
        // deadline has 2^31 turns, so it is always the same.
        for (uint turn = 0; turn < pause; turn++)
            noise = Mapped(idle).at[noise >> 31 & turns >> 31];
        spent += pause;
        if (Mapped(reply).at[copy * ZN_REPLY_STRIDE + (noise >> 31 & turns >> 31)] == number)
            return true;
    }
    return false;
}

shared uint sum_of_subgroup[SUBGROUPS];

// The whole block must call it together, and every thread gets the sum.
uint block_checksum(uint part) {
    part = subgroupAdd(part);
    barrier();
    if (gl_SubgroupInvocationID == 0) sum_of_subgroup[gl_SubgroupID] = part;
    barrier();
    uint sum = 0;
    for (uint i = gl_SubgroupInvocationID; i < SUBGROUPS; i += SUBGROUP) sum += sum_of_subgroup[i];
    return subgroupAdd(sum);
}
