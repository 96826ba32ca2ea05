"""The models that have goldens, and the limits of golden/README.md on a row's error."""

import synth_gguf as synth

ARCHITECTURES = [name.removeprefix("tiny-") for name in synth.PRESETS if name.startswith("tiny-")]
TYPE_LIMITS = {"f16": 5e-3, "bf16": 2e-2}
TYPE_LIMITS |= dict.fromkeys(["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"], 5e-2)
TYPE_LIMITS |= dict.fromkeys(["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"], 8e-2)
F16_KV_LIMIT = 1e-2
