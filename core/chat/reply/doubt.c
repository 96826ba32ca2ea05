/* Tells markup that a model means from markup that it quotes or thinks about, by reading ahead. */
#include "chat/reply/doubt.h"

#include <ctype.h>

#include "zinc_error.h"

/* Code that is still open so far after a marker is taken to be unclosed, so that the answer
 * streams. */
enum { MAX_QUOTED = 4096, MAX_WRAPPING = 64 };
enum { MAX_RETRIES = 32 };

void zn_doubt_free(zn_doubt *d) {
    zn_call_free(&d->call);
    zn_buffer_free(&d->calls);
}

static void begin_call(zn_doubt *d, size_t at) {
    d->at = at;
    d->in_call = true;
    zn_call_begin(&d->call, d->suspect.format, d->suspect.listener, true);
    d->call.unmarked = d->suspect.kind == ZN_BARE_CALLS;
}

void zn_doubt_begin(zn_doubt *d, zn_suspect suspect) {
    zn_doubt_free(d);
    const zn_marker *marker = suspect.marker;
    *d = (zn_doubt){.suspect = suspect,
                    .at = marker && !marker->kept ? suspect.start + strlen(marker->text)
                                                  : suspect.start,
                    .n_searched = suspect.start,
                    .no_call_before = marker ? suspect.start + 1 : 0};
    if (suspect.kind == ZN_CALLS_IN_REASONING || suspect.kind == ZN_CALLS_IN_CODE)
        begin_call(d, d->at);
}

/* Returns where the marker that ends reasoning next is, or SIZE_MAX. */
static size_t find_closing(zn_doubt *d, zn_ahead text) {
    const char *closing = d->suspect.closing;
    const char *found =
        zn_str_find((zn_str){text.data + d->n_searched, text.size - d->n_searched}, closing);
    if (text.size > d->n_searched + strlen(closing)) d->n_searched = text.size - strlen(closing);
    return found ? (size_t)(found - text.data) : SIZE_MAX;
}

/* ---- Calls ---- */

size_t zn_next_call_from(zn_ahead text, size_t start, size_t end, const char *opener) {
    const char *at = text.data + start, *last = text.data + (end < text.size ? end : text.size);
    for (int n_later = 0; n_later <= MAX_RETRIES; n_later++) {
        at = *opener && at < last ? zn_str_find((zn_str){at + 1, last - at - 1}, opener) : NULL;
        if (!at) return start + 1;
    }
    return (size_t)(last - text.data);
}

/* Tells whether the call under way is whole and sound, and then keeps it. */
static zn_verdict_so_far read_call(zn_doubt *d, zn_ahead text) {
    zn_call *call = &d->call;
    d->at += zn_call_read(call, zn_from(text, d->at));
    d->out_of_memory |= zn_call_out_of_memory(call);
    if (call->withdrawn || call->state == ZN_CALL_IS_NONE) return ZN_NO;
    if (call->state != ZN_CALL_DONE) return ZN_MAYBE;
    if (!call->is_whole) return ZN_NO;
    zn_buffer_append(&d->calls, call->name, strlen(call->name) + 1);
    zn_buffer_append(&d->calls, zn_buffer_str(&call->json).data, call->json.size + 1);
    d->out_of_memory |= d->calls.failed;
    d->calls_end = d->at;
    if (!d->first_end) d->first_end = d->at;
    d->in_call = call->has_next;
    if (call->has_next) zn_call_begin_next(call);
    return ZN_YES;
}

/* Reads calls that have only white space between them. ZN_YES means that something else is next, or
 * nothing is. */
static zn_verdict_so_far read_calls(zn_doubt *d, zn_ahead text) {
    for (;;) {
        while (d->in_call) {
            zn_verdict_so_far seen = read_call(d, text);
            if (seen != ZN_YES) return seen;
        }
        const char *opener = d->suspect.format->opener;
        d->at = zn_past_space(text, d->at);
        zn_verdict_so_far seen = zn_look(text, d->at, opener);
        if (seen == ZN_MAYBE && text.ending == ZN_MORE_TO_COME) return ZN_MAYBE;
        if (seen != ZN_YES) return ZN_YES;
        begin_call(d, d->at + strlen(opener));
    }
}

/* What was read as calls is none. */
static zn_verdict_so_far give_up(zn_doubt *d, zn_ahead text) {
    d->no_call_before = zn_next_call_from(text, d->suspect.start, d->at, d->suspect.marker->text);
    return ZN_NO;
}

static zn_verdict_so_far ends_turn(const zn_doubt *d, zn_ahead text) {
    return d->at == text.size && text.ending == ZN_TURN_OVER && d->calls.size > 0 ? ZN_YES : ZN_NO;
}

static zn_verdict_so_far judge_calls_in_reasoning(zn_doubt *d, zn_ahead text) {
    size_t closing = find_closing(d, text);
    if (closing != SIZE_MAX) {
        d->no_call_before = closing;
        return ZN_NO;
    }
    zn_verdict_so_far seen = read_calls(d, text);
    if (seen == ZN_YES) seen = ends_turn(d, text);
    return seen == ZN_NO ? give_up(d, text) : seen;
}

/* ---- Bare calls ---- */

/* Returns the size of what may stand round bare calls, if that is at the start of the text; or 0.
 */
static size_t measure_wrapping(const zn_call_format *format, zn_ahead text) {
    static const char *const tags[] = {"<tools>",          "</tools>",   "<function_call>",
                                       "</function_call>", "<response>", "</response>",
                                       "```json",          "```xml",     "```"};
    size_t size = strspn(text.data, " \t\r\n,;[]}");
    for (size_t i = 0; size == 0 && format->wraps_calls && i < ZN_COUNT(tags); i++) {
        zn_verdict_so_far seen = zn_look(text, 0, tags[i]);
        if (seen == ZN_MAYBE) return ZN_WAITS;
        if (seen == ZN_YES) size = strlen(tags[i]);
    }
    return size;
}

static zn_verdict_so_far judge_bare_calls(zn_doubt *d, zn_ahead text) {
    for (;;) {
        while (d->in_call) {
            zn_verdict_so_far seen = read_call(d, text);
            if (seen != ZN_YES) return seen;
        }
        size_t at = d->calls_end, size = 1;
        for (; at < text.size && size > 0 && at - d->calls_end <= MAX_WRAPPING; at += size)
            if ((size = measure_wrapping(d->suspect.format, zn_from(text, at))) == ZN_WAITS)
                return text.ending == ZN_MORE_TO_COME ? ZN_MAYBE : ZN_NO;
        if (at - d->calls_end > MAX_WRAPPING) return ZN_NO;
        if (at == text.size && text.ending == ZN_MORE_TO_COME) return ZN_MAYBE;
        d->at = at;
        if (text.data[at] != '{') break;
        begin_call(d, at);
    }
    d->calls_end = d->at;
    return ends_turn(d, text);
}

/* ---- Markup in code ---- */

static bool is_closing(zn_code_event event) {
    return event == ZN_CODE_CLOSES || event == ZN_CODE_CLOSES_ODDLY;
}

/* Returns the next event in the text before `limit`. d->at is then past the byte that showed it. */
static zn_code_event next_event(zn_doubt *d, zn_ahead text, size_t limit) {
    zn_code_event event = ZN_CODE_UNCHANGED;
    /* One byte past the end of a text that has ended is a newline. */
    size_t end = text.size + (text.ending != ZN_MORE_TO_COME);
    for (; !event && d->at < end && d->at < limit; d->at++)
        event = zn_markdown_push(&d->suspect.code, d->at < text.size ? text.data[d->at] : '\n');
    return event;
}

static zn_verdict_so_far quoted_until(zn_doubt *d, size_t end) {
    d->code_end = end;
    return ZN_NO;
}

/* Tells whether the code closes at once, on whatever line and with whatever run. */
static zn_verdict_so_far closes_next(zn_doubt *d, zn_ahead text, size_t at) {
    const char run[] = {d->suspect.code.delimiter, '\0'};
    size_t start = zn_past_space(text, at), end = start + strspn(text.data + start, run);
    if (end == text.size && text.ending == ZN_MORE_TO_COME) return ZN_MAYBE;
    if (end == start || (start > at && isalnum((uint8_t)text.data[end]))) return ZN_NO;
    d->code_end = end;
    return ZN_YES;
}

/* The start of a call may be quoted, and run on through the code's end into a real one. Otherwise a
 * call's arguments are no Markdown. */
static bool swallows_call(zn_doubt *d, zn_ahead text) {
    zn_markdown code = d->suspect.code;
    for (size_t at = d->suspect.start + 1; at < d->first_end; at++) {
        if (!is_closing(zn_markdown_push(&code, text.data[at]))) continue;
        if (!zn_str_find((zn_str){text.data + at, d->first_end - at}, d->suspect.format->opener))
            return false;
        d->code_end = at;
        return true;
    }
    return false;
}

static zn_verdict_so_far judge_calls_in_code(zn_doubt *d, zn_ahead text) {
    if (!d->past_calls) {
        if (read_calls(d, text) == ZN_MAYBE) return ZN_MAYBE;
        if (d->calls.size == 0) return give_up(d, text);
        if (swallows_call(d, text)) return ZN_NO;
        d->past_calls = true;
        d->at = d->calls_end;
        d->suspect.code.on_first_line &=
            !memchr(text.data + d->suspect.start, '\n', d->at - d->suspect.start);
    }
    zn_verdict_so_far seen = d->at == d->calls_end ? closes_next(d, text, d->at) : ZN_NO;
    if (seen != ZN_NO) return seen == ZN_YES ? ZN_NO : ZN_MAYBE;
    for (zn_code_event event; (event = next_event(d, text, SIZE_MAX));) {
        if (is_closing(event)) return quoted_until(d, d->at - 1);
        if (event == ZN_CODE_WAS_STRAY) return ZN_YES;
    }
    if (text.ending == ZN_CUT_OFF) return quoted_until(d, text.size);
    return text.ending == ZN_TURN_OVER ? ZN_YES : ZN_MAYBE;
}

/* Tells whether the run that seemed to close the code lies between a call's tags. */
static bool closes_in_call(const zn_doubt *d, zn_ahead text) {
    const zn_call_format *format = d->suspect.format;
    bool is_open = false;
    for (size_t at = d->suspect.start; format && format->closer && at < d->code_end; at++) {
        if (*format->opener && zn_look(text, at, format->opener) == ZN_YES) is_open = true;
        if (zn_look(text, at, format->closer) == ZN_YES) is_open = false;
    }
    return is_open;
}

/* The run that seemed to close the code may have opened some in the answer, which must not be lost
 * to the reasoning. A later end of the reasoning settles it, or else whether the fences pair up. */
static zn_verdict_so_far confirm_quoted(zn_doubt *d, zn_ahead text, bool is_forced) {
    size_t closing = d->closes_oddly && !is_forced ? SIZE_MAX : find_closing(d, text);
    for (zn_code_event event; (event = next_event(d, text, closing));)
        if (event == ZN_CODE_NESTS) return ZN_YES;
    if (closing != SIZE_MAX || text.ending == ZN_CUT_OFF) return ZN_NO;
    if (text.ending == ZN_MORE_TO_COME) return ZN_MAYBE;
    bool pairs_up = d->was_fenced && !zn_markdown_is_fenced(&d->suspect.code);
    return pairs_up && !closes_in_call(d, text) ? ZN_NO : ZN_YES;
}

static zn_verdict_so_far judge_marker(zn_doubt *d, zn_ahead text, bool is_forced) {
    const zn_suspect *s = &d->suspect;
    const zn_reply_options *options = s->listener->options;
    bool ends_reasoning = s->marker->from == ZN_IN_REASONING;
    if (d->code_end) return confirm_quoted(d, text, is_forced);
    /* An answer that is owed cannot be held to its grammar, nor the turn end, while this waits. */
    if (ends_reasoning && (options->constrained || options->tool_choice >= ZN_TOOLS_REQUIRED)) {
        zn_verdict_so_far seen = closes_next(d, text, d->at);
        return seen == ZN_MAYBE ? seen : seen == ZN_YES ? ZN_NO : ZN_YES;
    }
    d->was_fenced = zn_markdown_is_fenced(&s->code);
    bool is_plain = !ends_reasoning || (!d->was_fenced && s->code.starts_with_markup);
    zn_code_event event = next_event(d, text, s->start + MAX_QUOTED);
    if (is_closing(event)) {
        d->code_end = d->n_searched = d->at - 1;
        d->closes_oddly = event == ZN_CODE_CLOSES_ODDLY;
        return is_plain ? ZN_NO : confirm_quoted(d, text, is_forced);
    }
    return event || d->at >= s->start + MAX_QUOTED || text.ending != ZN_MORE_TO_COME ? ZN_YES
                                                                                     : ZN_MAYBE;
}

zn_verdict_so_far zn_doubt_read(zn_doubt *d, zn_ahead text, bool is_forced) {
    switch (d->suspect.kind) {
    case ZN_CALLS_IN_REASONING: return judge_calls_in_reasoning(d, text);
    case ZN_CALLS_IN_CODE: return judge_calls_in_code(d, text);
    case ZN_BARE_CALLS: return judge_bare_calls(d, text);
    default: return judge_marker(d, text, is_forced);
    }
}
