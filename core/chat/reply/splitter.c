/* The streaming reasoning parser. It follows markers such as <think> and Harmony's channels, hands
 * calls to the tool-call parser, and matches stop sequences. */
#include "chat/reply/splitter.h"

#include "zinc_error.h"

/* More white space than this is text. Held back, a runaway would be read again at each token. */
enum { MAX_LAYOUT = 64 };

static void add_marker(zn_splitter *s, zn_section from, const char *text, zn_section to,
                       bool kept) {
    s->markers[s->n_markers++] = (zn_marker){from, text, to, kept};
}

static void add_call_markers(zn_splitter *s) {
    const zn_call_format *format = s->format;
    if (format->place == ZN_CALL_AS_REPLY) {
        add_marker(s, ZN_IN_OPENING, "{", ZN_IN_CALL, true);
        add_marker(s, ZN_IN_OPENING, "<|python_tag|>", ZN_IN_CALL, false);
    }
    if (format->place != ZN_CALL_ANYWHERE) return;
    add_marker(s, ZN_IN_TEXT, format->opener, ZN_IN_CALL, false);
    add_marker(s, ZN_IN_REASONING, format->opener, ZN_IN_POSSIBLE_CALLS, false);
    /* Qwen3-Coder often leaves the opener out. */
    if (format->syntax == ZN_SYNTAX_PARAMETERS)
        add_marker(s, ZN_IN_TEXT, format->name_prefix, ZN_IN_CALL, true);
}

void zn_splitter_init(zn_splitter *s, const zn_markup *markup, const zn_call_format *format,
                      zn_reply_start start, zn_listener listener) {
    static const zn_markup none = {.first = ZN_IN_VERBATIM};
    const zn_reply_options *options = listener.options;
    if (start == ZN_REPLY_RAW) markup = &none;
    *s = (zn_splitter){.markup = markup, .listener = listener, .section = markup->first};
    for (; s->n_markers < ZN_MAX_MARKERS && markup->markers[s->n_markers].text; s->n_markers++)
        s->markers[s->n_markers] = markup->markers[s->n_markers];
    if (format && options->n_tools > 0 && options->tool_choice != ZN_TOOLS_NONE) {
        s->format = format;
        add_call_markers(s);
    }
    if (start == ZN_REPLY_IN_TEXT) s->section = ZN_IN_TEXT;
    if (start == ZN_REPLY_IN_REASONING) s->section = ZN_IN_REASONING;
    s->skip_newlines = start == ZN_REPLY_IN_REASONING;
}

void zn_splitter_free(zn_splitter *s) {
    zn_buffer_free(&s->held);
    zn_call_free(&s->call);
}

/* ---- The held text ---- */

static zn_ahead ahead(const zn_splitter *s, zn_ending ending) {
    return (zn_ahead){zn_buffer_str(&s->held).data, s->held.size, ending};
}

static void drop(zn_splitter *s, size_t size) {
    if (size == 0) return;
    memmove(s->held.data, s->held.data + size, s->held.size - size);
    zn_buffer_truncate(&s->held, s->held.size - size);
    s->no_call_before -= size < s->no_call_before ? size : s->no_call_before;
}

static void give(zn_splitter *s, zn_part part, size_t size) {
    if (size == 0) return;
    s->listener.on_part(s->listener.user, part, s->held.data, size);
    s->after_call = false;
    drop(s, size);
}

static bool turn(const zn_splitter *s, zn_turn where, size_t at) {
    const zn_listener *l = &s->listener;
    zn_str rest = {zn_buffer_str(&s->held).data + at, s->held.size - at};
    return !l->on_turn || l->on_turn(l->user, where, 0, rest);
}

/* ---- Calls ---- */

static void begin_call(zn_splitter *s, size_t at) {
    s->out_of_memory |= zn_call_out_of_memory(&s->call);
    s->n_read = at;
    zn_call_begin(&s->call, s->format, &s->listener, s->section == ZN_IN_POSSIBLE_CALLS);
}

/* What was held from the opener on is read again, as that section. */
static bool take_back(zn_splitter *s, zn_section section, size_t no_call_before) {
    s->section = section;
    s->no_call_before = no_call_before;
    return true;
}

static bool read_call(zn_splitter *s, zn_ending ending) {
    const zn_call *call = &s->call;
    s->n_read += zn_call_read(&s->call, zn_from(ahead(s, ending), s->n_read));
    if (call->state == ZN_CALL_IS_NONE) return take_back(s, ZN_IN_TEXT, s->opener_at + 1);
    if (!call->announced) return false;
    drop(s, s->n_read);
    s->n_read = s->opener_at = 0;
    if (call->state != ZN_CALL_DONE) return false;
    s->n_calls++;
    s->after_call = true;
    s->cut_in_call = !call->is_whole;
    s->is_over = s->listener.options->one_call;
    if (call->has_next)
        begin_call(s, 0);
    else
        s->section = call->has_closer && s->markup->resume ? ZN_IN_HEADER : ZN_IN_TEXT;
    return true;
}

/* Returns where reasoning ends in the held text, or SIZE_MAX. */
static size_t find_closing(zn_splitter *s) {
    const char *closing = s->markup->closing + (*s->markup->closing == '\n');
    size_t from = s->n_searched > strlen(closing) ? s->n_searched - strlen(closing) : 0;
    const char *found = zn_str_find((zn_str){s->held.data + from, s->held.size - from}, closing);
    s->n_searched = s->held.size;
    return found ? (size_t)(found - s->held.data) : SIZE_MAX;
}

static bool read_possible_calls(zn_splitter *s, zn_ending ending) {
    size_t closing = find_closing(s);
    if (closing != SIZE_MAX) return take_back(s, ZN_IN_REASONING, closing);
    const zn_ahead text = ahead(s, ending);
    for (;;) {
        s->n_read += zn_call_read(&s->call, zn_from(text, s->n_read));
        if (ending == ZN_CUT_OFF || s->call.withdrawn || s->call.state == ZN_CALL_IS_NONE) break;
        if (s->call.state != ZN_CALL_DONE) return false;
        size_t next = zn_past_space(text, s->n_read);
        if (next == text.size && ending == ZN_TURN_OVER) return take_back(s, ZN_IN_TEXT, 0);
        const char *opener = s->call.has_next ? "" : s->format->opener;
        zn_verdict_so_far seen = zn_look(text, next, opener);
        if (seen == ZN_MAYBE) return false;
        if (seen == ZN_NO) break;
        begin_call(s, next + strlen(opener));
    }
    return take_back(s, ZN_IN_REASONING, s->opener_at + 1);
}

/* ---- Harmony's headers ---- */

/* Returns the tool that a header addresses, or an empty name. gpt-oss also calls those that it was
 * trained with, such as container.exec; as calls they get an answer from which it can recover. */
static zn_str recipient(const zn_splitter *s, zn_str header) {
    const char *to = s->format ? zn_str_find(header, "to=") : NULL;
    if (!to) return zn_str_of("");
    to += strlen("to=");
    bool is_function = strncmp(to, "functions.", strlen("functions.")) == 0;
    if (is_function) to += strlen("functions.");
    zn_str name = {to, strcspn(to, " \n<")};
    bool usable = is_function || memchr(name.data, '.', name.size) || zn_str_is(name, "python") ||
                  zn_find_tool(s->listener.options, name);
    return usable && name.size <= ZN_MAX_NAME ? name : zn_str_of("");
}

static void follow_header(zn_splitter *s, size_t size, size_t end, zn_ending ending) {
    const zn_str header = {zn_buffer_str(&s->held).data, size}, name = recipient(s, header);
    if (name.size > 0) {
        s->section = ZN_IN_CALL;
        begin_call(s, end);
        zn_call_take_name(&s->call, name, zn_from(ahead(s, ending), end));
        return;
    }
    s->section = zn_str_find(header, "analysis") ? ZN_IN_REASONING : ZN_IN_TEXT;
    drop(s, end);
    if (s->section == ZN_IN_REASONING) turn(s, ZN_TURNS_TO_REASONING, 0);
}

/* Whatever is not a header's own words is text. */
static void leave_unfinished_header(zn_splitter *s, zn_ending ending) {
    static const char *const words[] = {"<|start|>", "assistant",  "<|channel|>", "analysis",
                                        "final",     "commentary", "<|message|>", " "};
    for (size_t i = 0; i < ZN_COUNT(words) && s->held.size > 0;) {
        zn_verdict_so_far seen = zn_look(ahead(s, ending), 0, words[i]);
        if (seen != ZN_NO) drop(s, seen == ZN_YES ? strlen(words[i]) : s->held.size);
        i = seen == ZN_NO ? i + 1 : 0;
    }
    s->section = ZN_IN_TEXT;
}

/* ---- Reasoning and text ---- */

/* This is the first place in the held text where a marker or a stop is, or may yet turn out to
 * be. */
typedef struct {
    size_t at;
    const zn_marker *marker;
    const char *stop;
} match;

static bool opens_call(const zn_marker *marker) {
    return marker->to == ZN_IN_CALL || marker->to == ZN_IN_POSSIBLE_CALLS;
}

static match find_match(const zn_splitter *s, zn_ending ending) {
    const zn_reply_options *options = s->listener.options;
    const zn_ahead held = ahead(s, ending);
    bool is_text = s->section == ZN_IN_TEXT || s->section == ZN_IN_VERBATIM;
    size_t n_words = s->n_markers + (is_text ? options->n_stops : 0);
    for (size_t at = 0; at < held.size; at++) {
        bool undecided = false;
        for (size_t i = 0; i < n_words; i++) {
            const zn_marker *m = i < s->n_markers ? &s->markers[i] : NULL;
            const char *word = m ? m->text : options->stops[i - s->n_markers];
            if (*word != held.data[at]) continue;
            if (m && (m->from != s->section || (opens_call(m) && at < s->no_call_before))) continue;
            zn_verdict_so_far seen = zn_glimpse(held, at, word);
            if (seen == ZN_YES && !undecided) return (match){at, m, m ? NULL : word};
            undecided |= seen == ZN_MAYBE && ending == ZN_MORE_TO_COME;
        }
        if (undecided) return (match){.at = at};
    }
    return (match){.at = held.size};
}

/* The marker is `at` bytes into the held text, after white space alone. */
static void follow(zn_splitter *s, const zn_marker *marker, size_t at, zn_ending ending) {
    size_t end = marker->kept ? at : at + strlen(marker->text);
    if (marker->from == ZN_IN_HEADER) {
        follow_header(s, at, end, ending);
        return;
    }
    s->section = marker->to;
    if (opens_call(marker)) {
        s->opener_at = s->n_searched = at;
        begin_call(s, end);
        if (marker->from == ZN_IN_TEXT && !marker->kept) turn(s, ZN_TURNS_TO_CALL, end);
        return;
    }
    drop(s, end);
    s->skip_newlines = s->markup->padded && marker->from != marker->to;
    if (marker->to == ZN_IN_REASONING) turn(s, ZN_TURNS_TO_REASONING, 0);
    /* The token that closed the reasoning was sampled before a constraint could apply. */
    if (marker->from == ZN_IN_REASONING && !turn(s, ZN_TURNS_TO_ANSWER, 0))
        give(s, ZN_PART_REASONING, s->held.size);
}

/* Tells whether newlines just before the match are layout, or may turn out to be. */
static bool is_padding(const zn_splitter *s, match m, zn_ending ending) {
    if (s->section == ZN_IN_REASONING) return s->markup->padded;
    if (s->section != ZN_IN_TEXT || !s->format || !s->format->padded) return false;
    return m.marker ? opens_call(m.marker) : !m.stop && ending == ZN_MORE_TO_COME;
}

static bool read_prose(zn_splitter *s, zn_ending ending) {
    if (s->skip_newlines) drop(s, strspn(zn_buffer_str(&s->held).data, "\n"));
    if (s->held.size == 0) return false;
    s->skip_newlines = false;
    const match m = find_match(s, ending);
    bool is_blank = m.at <= MAX_LAYOUT && m.at <= zn_past_space(ahead(s, ending), 0);
    bool ended = ending != ZN_MORE_TO_COME && !m.marker;
    zn_section section = s->section;
    if (section == ZN_IN_HEADER && ended) leave_unfinished_header(s, ending);
    if (section == ZN_IN_OPENING && (!is_blank || ended)) s->section = ZN_IN_TEXT;
    if (section == ZN_IN_TEXT && !is_blank && s->listener.options->constrained)
        s->section = ZN_IN_VERBATIM;
    if (s->section != section) return true;

    size_t size = m.at, least = m.at > MAX_LAYOUT ? m.at - MAX_LAYOUT : 0;
    while (size > least && s->held.data[size - 1] == '\n' && is_padding(s, m, ending)) size--;
    if (section == ZN_IN_OPENING || section == ZN_IN_HEADER || (s->after_call && is_blank))
        size = 0;
    give(s, section == ZN_IN_REASONING ? ZN_PART_REASONING : ZN_PART_TEXT, size);
    if (m.marker) follow(s, m.marker, m.at - size, ending);
    s->stop = m.stop;
    s->is_over = m.stop != NULL;
    return m.marker != NULL;
}

/* ---- Reading ---- */

static void advance(zn_splitter *s, zn_ending ending) {
    /* Each reader returns whether the section changed, so that the held text needs another look. */
    for (bool changed = true; changed && !s->is_over && !s->held.failed;) {
        if (s->section == ZN_IN_CALL)
            changed = read_call(s, ending);
        else if (s->section == ZN_IN_POSSIBLE_CALLS)
            changed = read_possible_calls(s, ending);
        else
            changed = read_prose(s, ending);
    }
    s->out_of_memory |= s->held.failed || zn_call_out_of_memory(&s->call);
}

void zn_splitter_push(zn_splitter *s, zn_str bytes) {
    zn_utf8_stream_push(&s->stream, bytes, &s->held);
    advance(s, ZN_MORE_TO_COME);
}

void zn_splitter_finish(zn_splitter *s, zn_ending ending) {
    zn_utf8_stream_flush(&s->stream, &s->held);
    advance(s, ending);
}

bool zn_splitter_reads(const zn_splitter *s, zn_str name) {
    const zn_call_format *format = s->format;
    if (s->section == ZN_IN_HEADER || s->section == ZN_IN_CALL ||
        s->section == ZN_IN_POSSIBLE_CALLS)
        return true;
    if (format && format->place == ZN_CALL_ANYWHERE &&
        (zn_str_is(name, format->opener) || zn_str_is(name, ZN_GEMMA_QUOTE) ||
         (format->closer && zn_str_is(name, format->closer))))
        return true;
    for (const zn_marker *m = s->markers; m < s->markers + s->n_markers; m++)
        if (m->from == s->section && name.size <= strlen(m->text) &&
            memcmp(m->text, name.data, name.size) == 0)
            return true;
    return false;
}
