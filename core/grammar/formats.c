/* The string formats of JSON Schema that are enforced, as regular expressions. Each pattern admits
 * only valid strings, and leaves out rare ones such as leap seconds and quoted mailboxes. */
#include "grammar/dfa.h"
#include "zinc_error.h"

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(" HOURS ")?|" HOURS "|\\d+W)"
#define HEX "[0-9a-fA-F]"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define UP_TO(n) "(" GROUP "(:" GROUP "){0," #n "})?"
#define EXACTLY(n) "(" GROUP ":){" #n "}:"
#define IPV6                                                                       \
    "((" GROUP ":){7}" GROUP "|::" UP_TO(6) "|" EXACTLY(1) UP_TO(5) "|" EXACTLY(2) \
        UP_TO(4) "|" EXACTLY(3) UP_TO(3) "|" EXACTLY(4) UP_TO(2) "|" EXACTLY(5)    \
            UP_TO(1) "|" EXACTLY(6) UP_TO(0) "|" EXACTLY(7) ")"
#define URI_PART(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define PATH "(/" URI_PART(":@") "*)*"
#define AUTHORITY "//(" URI_PART(":") "*@)?" URI_PART("") "*(:\\d{1,5})?"
#define QUERY URI_PART(":@/?") "*"
#define URI                                                                                        \
    "[a-zA-Z][a-zA-Z0-9+.-]*:(" AUTHORITY "|/?" URI_PART(":@") "+)" PATH "(\\?" QUERY ")?(#" QUERY \
                                                               ")?"

const char *zn_format_pattern(const char *format) {
    static const struct {
        const char *name, *pattern;
    } formats[] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^" DURATION "$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"email", "^" ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL "){1,5}$"},
        {"hostname", "^" HOST "$"},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
        {"ipv6", "^" IPV6 "$"},
        {"uri", "^" URI "$"},
    };
    for (size_t i = 0; i < ZN_COUNT(formats); i++)
        if (strcmp(format, formats[i].name) == 0) return formats[i].pattern;
    return NULL;
}
