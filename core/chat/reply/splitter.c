/* The streaming reasoning parser. It follows markers such as <think> and Harmony's channels, hands
 * calls to the tool-call parser, and matches stop sequences. Markup within Markdown code is text.
 */
#include "chat/reply/splitter.h"

#include "zinc_error.h"

/* More white space than this is text. Held back, a runaway would be read again at each token. */
enum { MAX_LAYOUT = 64 };
/* So is a message's header that is longer than this, which has room for any tool's name. */
enum { MAX_HEADER = 2 * ZN_MAX_NAME };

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
    add_marker(s, ZN_IN_REASONING, format->opener, ZN_IN_CALL, false);
    /* Qwen3-Coder often leaves the opener out. */
    if (format->syntax == ZN_SYNTAX_PARAMETERS)
        add_marker(s, ZN_IN_TEXT, zn_tags_of(format->syntax)->before_name, ZN_IN_CALL, true);
}

static bool takes_bare_calls(const zn_splitter *s) {
    return s->format && s->format->place == ZN_CALL_ANYWHERE && !s->has_answered &&
           !s->listener.options->constrained && s->listener.options->tool_choice == ZN_TOOLS_AUTO;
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
    s->has_answered = start == ZN_REPLY_IN_TEXT;
    s->may_be_bare = takes_bare_calls(s);
}

void zn_splitter_free(zn_splitter *s) {
    zn_buffer_free(&s->held);
    zn_doubt_free(&s->doubt);
    zn_call_free(&s->call);
}

/* ---- The held text ---- */

static zn_ahead ahead(const zn_splitter *s, zn_ending ending) {
    return (zn_ahead){zn_buffer_str(&s->held).data, s->held.size, ending};
}

/* Returns the state of the Markdown after so much of the held text. */
static zn_markdown code_after(const zn_splitter *s, size_t size) {
    zn_markdown code = s->code;
    for (size_t i = s->quoted_before; i < size; i++) zn_markdown_push(&code, s->held.data[i]);
    return code;
}

static void drop(zn_splitter *s, size_t size) {
    if (size == 0) return;
    s->code = code_after(s, size);
    s->quoted_before -= size < s->quoted_before ? size : s->quoted_before;
    memmove(s->held.data, s->held.data + size, s->held.size - size);
    zn_buffer_truncate(&s->held, s->held.size - size);
    s->no_call_before -= size < s->no_call_before ? size : s->no_call_before;
}

static void give(zn_splitter *s, zn_part part, size_t size) {
    if (size == 0) return;
    s->listener.on_part(s->listener.user, part, s->held.data, size);
    s->after_call = false;
    s->has_answered |= part == ZN_PART_TEXT && zn_past_space(ahead(s, ZN_MORE_TO_COME), 0) < size;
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
    s->section = ZN_IN_CALL;
    s->n_read = at;
    zn_call_begin(&s->call, s->format, &s->listener, false);
}

static void count_call(zn_splitter *s) {
    s->n_calls++;
    s->after_call = s->has_answered = true;
    s->may_be_bare = false;
    s->code = (zn_markdown){0};
    s->is_over = s->listener.options->one_call;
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
    if (call->state == ZN_CALL_IS_NONE)
        return take_back(
            s, ZN_IN_TEXT,
            zn_next_call_from(ahead(s, ending), s->opener_at, s->n_read, s->format->opener));
    if (!call->announced) return false;
    drop(s, s->n_read);
    s->n_read = s->opener_at = 0;
    if (call->state != ZN_CALL_DONE) return false;
    count_call(s);
    s->cut_in_call = !call->is_whole;
    s->out_of_memory |= zn_call_out_of_memory(call);
    bool ends_message =
        call->has_closer && s->markup->resume && strcmp(s->format->closer, s->markup->closing) == 0;
    if (call->has_next)
        zn_call_begin_next(&s->call);
    else
        s->section = ends_message ? ZN_IN_HEADER : ZN_IN_TEXT;
    return true;
}

/* ---- Messages' headers ---- */

/* Returns the name that a header addresses, or an empty one. */
static zn_str recipient(const zn_splitter *s, zn_str header) {
    bool calls_by_header = s->format && s->format->place == ZN_CALL_BY_HEADER;
    const char *to = calls_by_header ? zn_str_find(header, "to=") : NULL;
    return to ? (zn_str){to + strlen("to="), strcspn(to + strlen("to="), " \n<")} : zn_str_of("");
}

/* gpt-oss also calls the tools that it was trained with, such as container.exec. No client has
 * those names, and as calls they get an answer from which it can recover. */
static bool is_from_training(zn_str name) {
    return name.size <= ZN_MAX_NAME &&
           (zn_str_is(name, "python") || zn_str_starts_with(name, "container.") ||
            zn_str_starts_with(name, "browser.") || zn_str_starts_with(name, "repo_browser."));
}

static void follow_header(zn_splitter *s, zn_section to, size_t size, size_t end,
                          zn_ending ending) {
    const zn_str header = {zn_buffer_str(&s->held).data, size}, name = recipient(s, header);
    if (name.size > 0 && (zn_find_tool(s->listener.options, name) || is_from_training(name))) {
        begin_call(s, end);
        zn_call_take_name(&s->call, name, zn_from(ahead(s, ending), end));
        return;
    }
    /* A call to a function that was not offered is text, from its recipient on. */
    bool is_call = memchr(name.data, '.', name.size) != NULL;
    const char *channel = s->markup->reasoning_channel;
    s->section = !is_call && channel && zn_str_find(header, channel) ? ZN_IN_REASONING : to;
    drop(s, is_call ? (size_t)(name.data - header.data) - strlen("to=") : end);
    s->code = (zn_markdown){0};
    if (s->section == ZN_IN_REASONING) turn(s, ZN_TURNS_TO_REASONING, 0);
}

/* Whatever is not a header's own words is text. Only its first half is searched for those, since
 * more of a long one may be still to come. */
static void leave_unfinished_header(zn_splitter *s, zn_ending ending) {
    const char *const *words = s->markup->header_words;
    size_t enough = s->held.size > MAX_HEADER / 2 ? s->held.size - MAX_HEADER / 2 : 0;
    for (size_t i = 0; words[i] && s->held.size > enough;) {
        zn_verdict_so_far seen = zn_look(ahead(s, ending), 0, words[i]);
        if (seen != ZN_NO) drop(s, seen == ZN_YES ? strlen(words[i]) : s->held.size);
        i = seen == ZN_NO ? i + 1 : 0;
    }
    s->section = ZN_IN_TEXT;
}

/* ---- Markers ---- */

/* This is the first place in the held text where a marker or a stop is, or may yet turn out to
 * be. */
typedef struct {
    size_t at;
    const zn_marker *marker;
    const char *stop;
} match;

static bool opens_call(const zn_marker *marker) {
    return marker->to == ZN_IN_CALL;
}

static bool counts_at(const zn_splitter *s, const zn_marker *marker, size_t at) {
    return marker->from == s->section && at >= s->quoted_before &&
           (!opens_call(marker) || at >= s->no_call_before);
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
            if (m && !counts_at(s, m, at)) continue;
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
        follow_header(s, marker->to, at, end, ending);
        return;
    }
    if (opens_call(marker)) {
        s->opener_at = at;
        begin_call(s, end);
        if (marker->from == ZN_IN_TEXT && !marker->kept) turn(s, ZN_TURNS_TO_CALL, end);
        return;
    }
    drop(s, end);
    s->section = marker->to;
    s->code = (zn_markdown){0};
    s->may_be_bare = takes_bare_calls(s);
    s->skip_newlines = s->markup->padded && marker->from != marker->to;
    if (marker->to == ZN_IN_REASONING) turn(s, ZN_TURNS_TO_REASONING, 0);
    /* The token that closed the reasoning was sampled before a constraint could apply. */
    if (marker->from != ZN_IN_REASONING || turn(s, ZN_TURNS_TO_ANSWER, 0)) return;
    zn_utf8_stream_flush(&s->stream, &s->held);
    give(s, ZN_PART_REASONING, s->held.size);
}

/* ---- Markup that is in doubt ---- */

static void begin_doubt(zn_splitter *s, zn_doubt_kind kind, const zn_marker *marker, size_t at) {
    const char *closing = s->markup->closing;
    zn_doubt_begin(&s->doubt, (zn_suspect){kind, marker, at, code_after(s, at + 1),
                                           closing + (*closing == '\n'), s->format, &s->listener});
    s->section = ZN_IN_DOUBT;
}

/* Tells whether what comes just before a marker shows that it is only quoted. A model may indent
 * the calls that begin its answer, or that follow another. */
static bool is_cited(const zn_splitter *s, const zn_marker *marker, size_t at) {
    const zn_markdown before = code_after(s, at);
    if (marker->from != ZN_IN_REASONING && marker->from != ZN_IN_TEXT) return false;
    return zn_markdown_opens_quotation(&before) ||
           (opens_call(marker) && marker->from == ZN_IN_TEXT && s->has_answered && !s->after_call &&
            zn_markdown_is_set_off(&before));
}

/* A <function= on the same line or the next belongs to the opener before it. */
static void give_marker(zn_splitter *s, const zn_marker *marker, size_t at) {
    size_t end = at + strlen(marker->text);
    if (opens_call(marker)) s->no_call_before = end + strlen("\n<");
    give(s, marker->from == ZN_IN_REASONING ? ZN_PART_REASONING : ZN_PART_TEXT, end);
}

/* Follows the marker, takes it for text, or begins to doubt it. */
static void meet(zn_splitter *s, const zn_marker *marker, size_t at, zn_ending ending) {
    bool is_reasoning = marker->from == ZN_IN_REASONING;
    bool is_forced = s->closing_is_forced && at + strlen(marker->text) == s->held.size;
    bool in_code = (is_reasoning || marker->from == ZN_IN_TEXT) && code_after(s, at + 1).delimiter;
    if (!in_code && !is_forced && is_cited(s, marker, at))
        give_marker(s, marker, at);
    else if (opens_call(marker) && (is_reasoning || in_code))
        begin_doubt(s, is_reasoning ? ZN_CALLS_IN_REASONING : ZN_CALLS_IN_CODE, marker, at);
    else if (in_code && !is_forced)
        begin_doubt(s, ZN_MARKER_IN_CODE, marker, at);
    else
        follow(s, marker, at, ending);
}

static void give_calls(zn_splitter *s) {
    const zn_buffer *calls = &s->doubt.calls;
    drop(s, s->doubt.calls_end);
    s->section = ZN_IN_TEXT;
    for (const char *name = calls->data; name < calls->data + calls->size && !s->is_over;) {
        const char *arguments = name + strlen(name) + 1;
        s->listener.on_part(s->listener.user, ZN_PART_CALL, name, strlen(name));
        s->listener.on_part(s->listener.user, ZN_PART_ARGUMENTS, arguments, strlen(arguments));
        count_call(s);
        name = arguments + strlen(arguments) + 1;
    }
}

static bool read_doubt(zn_splitter *s, zn_ending ending) {
    const zn_doubt *doubt = &s->doubt;
    const zn_suspect *suspect = &doubt->suspect;
    zn_verdict_so_far is_meant = zn_doubt_read(&s->doubt, ahead(s, ending), s->closing_is_forced);
    s->out_of_memory |= doubt->out_of_memory;
    if (is_meant == ZN_MAYBE || s->out_of_memory) return false;
    if (is_meant == ZN_YES && suspect->kind == ZN_MARKER_IN_CODE) {
        follow(s, suspect->marker, suspect->start, ending);
    } else if (is_meant == ZN_YES) {
        give_calls(s);
    } else {
        take_back(s, suspect->marker ? suspect->marker->from : ZN_IN_TEXT, doubt->no_call_before);
        s->quoted_before = doubt->code_end;
        if (doubt->code_end) s->code = (zn_markdown){.last = '`', .line_end = '`'};
    }
    return true;
}

/* ---- Prose ---- */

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
    if (s->may_be_bare && s->section == ZN_IN_TEXT) {
        s->may_be_bare = false;
        begin_doubt(s, ZN_BARE_CALLS, NULL, 0);
        return true;
    }
    const match m = find_match(s, ending);
    bool is_blank = m.at <= MAX_LAYOUT && m.at <= zn_past_space(ahead(s, ending), 0);
    bool ended = ending != ZN_MORE_TO_COME && !m.marker;
    zn_section section = s->section;
    if (section == ZN_IN_HEADER && (ended || m.at > MAX_HEADER)) leave_unfinished_header(s, ending);
    if (section == ZN_IN_OPENING && (!is_blank || ended)) s->section = ZN_IN_TEXT;
    if (section == ZN_IN_TEXT && !is_blank && s->listener.options->constrained)
        s->section = ZN_IN_VERBATIM;
    if (s->section != section) return true;

    size_t size = m.at, least = m.at > MAX_LAYOUT ? m.at - MAX_LAYOUT : 0;
    while (size > least && s->held.data[size - 1] == '\n' && is_padding(s, m, ending)) size--;
    if (section == ZN_IN_OPENING || section == ZN_IN_HEADER || (s->after_call && is_blank))
        size = 0;
    give(s, section == ZN_IN_REASONING ? ZN_PART_REASONING : ZN_PART_TEXT, size);
    if (m.marker) meet(s, m.marker, m.at - size, ending);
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
        else if (s->section == ZN_IN_DOUBT)
            changed = read_doubt(s, ending);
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
    bool awaits_bare = s->section == ZN_IN_DOUBT && !s->doubt.suspect.marker && !s->doubt.in_call;
    zn_section section = awaits_bare ? ZN_IN_TEXT : s->section;
    if (section == ZN_IN_HEADER || section == ZN_IN_CALL || section == ZN_IN_DOUBT) return true;
    zn_markdown code = code_after(s, s->held.size);
    zn_markdown_push(&code, '<');
    if (code.delimiter && section != ZN_IN_VERBATIM) return true;
    if (format && format->place == ZN_CALL_ANYWHERE &&
        (zn_str_is(name, format->opener) || zn_str_is(name, ZN_GEMMA_QUOTE) ||
         (format->closer && zn_str_is(name, format->closer))))
        return true;
    for (const zn_marker *m = s->markers; m < s->markers + s->n_markers; m++)
        if (m->from == section && name.size <= strlen(m->text) &&
            memcmp(m->text, name.data, name.size) == 0)
            return true;
    return false;
}

bool zn_splitter_is_reasoning(const zn_splitter *s) {
    if (s->section != ZN_IN_DOUBT) return s->section == ZN_IN_REASONING;
    /* After a marker whose code is still open, the answer may have begun. */
    const zn_doubt *doubt = &s->doubt;
    return doubt->suspect.kind == ZN_CALLS_IN_REASONING ||
           (doubt->suspect.kind == ZN_MARKER_IN_CODE && doubt->code_end);
}
