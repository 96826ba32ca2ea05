/* The tables of reasoning formats and tool-call formats, and their detection from a chat
 * template. */
#include "chat/markup.h"

#include <ctype.h>

#include "zinc_error.h"

static const zn_markup markups[] = {
    {.sign = "<|channel|>",
     .reasoning_key = "thinking",
     .opening = "<|channel|>analysis<|message|>",
     .closing = "<|end|>",
     .resume = "<|start|>assistant",
     .text_header = "<|channel|>final<|message|>",
     .first = ZN_IN_OPENING,
     .markers = {{ZN_IN_OPENING, "<|channel|>", ZN_IN_HEADER, true},
                 {ZN_IN_OPENING, "to=", ZN_IN_HEADER, true},
                 {ZN_IN_HEADER, "<|message|>", ZN_IN_TEXT, false},
                 {ZN_IN_REASONING, "<|end|>", ZN_IN_HEADER, false},
                 {ZN_IN_TEXT, "<|end|>", ZN_IN_HEADER, false}}},
    {.sign = "<|channel>",
     .reasoning_key = "reasoning_content",
     .opening = "<|channel>thought\n",
     .closing = "\n<channel|>",
     .first = ZN_IN_TEXT,
     .padded = true,
     .markers = {{ZN_IN_TEXT, "<|channel>thought", ZN_IN_REASONING, false},
                 {ZN_IN_REASONING, "<channel|>", ZN_IN_TEXT, false},
                 {ZN_IN_TEXT, "<channel|>", ZN_IN_TEXT, false}}},
    {.sign = "[THINK]",
     .reasoning_key = "reasoning_content",
     .opening = "[THINK]",
     .closing = "[/THINK]",
     .first = ZN_IN_OPENING,
     .padded = true,
     .markers = {{ZN_IN_OPENING, "[THINK]", ZN_IN_REASONING, false},
                 {ZN_IN_REASONING, "[/THINK]", ZN_IN_TEXT, false}}},
    /* Any other template gets this row too, since fine-tunes think without their template
     * knowing. */
    {.sign = "think>",
     .reasoning_key = "reasoning_content",
     .opening = "<think>\n",
     .closing = "\n</think>",
     .first = ZN_IN_OPENING,
     .padded = true,
     .markers = {{ZN_IN_OPENING, "<think>", ZN_IN_REASONING, false},
                 {ZN_IN_REASONING, "</think>", ZN_IN_TEXT, false}}},
};

/* These are the tool-call formats. The first whose sign matches is taken. */
static const zn_call_format formats[] = {
    /* gpt-oss */
    {.sign = "<|call|>",
     .opener = "",
     .before_name = "<|channel|>commentary to=functions.",
     .after_name = " <|constrain|>json<|message|>",
     .after_arguments = "",
     .closer = "<|end|>",
     .place = ZN_CALL_BY_HEADER,
     .one_to_a_message = true,
     .prints_types = true},
    /* Gemma 4 */
    {.sign = "<|tool_call>",
     .syntax = ZN_SYNTAX_GEMMA,
     .opener = "<|tool_call>",
     .before_name = "call:",
     .after_name = "",
     .after_arguments = "<tool_call|>",
     .separator = "",
     .closer = "<tool_call|>",
     .turn_end = "<|tool_response>",
     .prints_types = true},
    /* Qwen 3.5 and Qwen3-Coder */
    {.sign = "<parameter=",
     .syntax = ZN_SYNTAX_PARAMETERS,
     .opener = "<tool_call>",
     .before_name = "\n<function=",
     .after_name = ">\n",
     .after_arguments = "</function>\n</tool_call>",
     .separator = "\n",
     .closer = "</tool_call>",
     .padded = true},
    /* Hermes, Qwen 2.5 and Qwen 3 */
    {.sign = "<tool_call>",
     .opener = "<tool_call>",
     .before_name = "\n{\"name\": \"",
     .after_name = "\", \"arguments\": ",
     .after_arguments = "}\n</tool_call>",
     .separator = "\n",
     .closer = "</tool_call>",
     .padded = true,
     .wraps_calls = true},
    /* Mistral, from Small 3.2 on */
    {.sign = "[ARGS]",
     .opener = "[TOOL_CALLS]",
     .before_name = "",
     .after_name = "[ARGS]",
     .after_arguments = "",
     .separator = ""},
    /* Mistral Nemo */
    {.sign = "[TOOL_CALLS]",
     .opener = "[TOOL_CALLS]",
     .before_name = "[{\"name\": \"",
     .after_name = "\", \"arguments\": ",
     .after_arguments = "}]",
     .closer = "]",
     .short_ids = true},
    /* Llama 3.1 to 3.3 */
    {.sign = "ipython",
     .opener = "",
     .before_name = "{\"name\": \"",
     .after_name = "\", \"parameters\": ",
     .after_arguments = "}",
     .place = ZN_CALL_AS_REPLY,
     .one_to_a_message = true},
};

const zn_markup *zn_markup_of(zn_str source) {
    size_t i = 0;
    while (i + 1 < ZN_COUNT(markups) && !zn_str_find(source, markups[i].sign)) i++;
    return &markups[i];
}

const zn_call_format *zn_call_format_of(zn_str source) {
    /* GLM's calls have Hermes's tags round a syntax of their own. */
    if (zn_str_find(source, "<arg_key>")) return NULL;
    for (size_t i = 0; i < ZN_COUNT(formats); i++)
        if (zn_str_find(source, formats[i].sign)) return &formats[i];
    return NULL;
}

static bool ends_with_marker(const zn_markup *markup, zn_str prompt, bool opening) {
    while (prompt.size > 0 && isspace((uint8_t)prompt.data[prompt.size - 1])) prompt.size--;
    for (const zn_marker *m = markup->markers; m < markup->markers + ZN_MAX_MARKERS && m->text; m++)
        if ((opening ? m->to : m->from) == ZN_IN_REASONING && zn_str_ends_with(prompt, m->text))
            return true;
    return false;
}

bool zn_markup_opens(const zn_markup *markup, zn_str prompt) {
    return ends_with_marker(markup, prompt, true);
}

bool zn_markup_closes(const zn_markup *markup, zn_str prompt) {
    return ends_with_marker(markup, prompt, false);
}
