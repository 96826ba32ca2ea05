// Light highlighting: comments, strings, numbers, keywords and calls, by a language's family.

const BLOCK_COMMENT = String.raw`/\*[^]*?(?:\*/|$)`;
const SLASHES = `//.*|${BLOCK_COMMENT}`;
const HASH = String.raw`(?<!\S)#.*`;
const DOUBLE = String.raw`"(?:[^"\\\n]|\\.)*"`;
const QUOTES = String.raw`${DOUBLE}|'(?:[^'\\\n]|\\.)*'`;
const CHARACTER = String.raw`${DOUBLE}|'(?:[^'\\\n]|\\\w{1,8}|\\.)'`;
const USUAL = "break case class continue else false for if import in return true try while";

const FAMILIES = [
  {
    names: "c h cpp c++ cc hpp cuda glsl java kotlin cs csharp go rust rs swift zig scala",
    comment: SLASHES,
    string: CHARACTER,
    keywords: `${USUAL} auto bool catch char const default defer do double enum extends extern
      final float fn fun func goto impl int interface let long loop match mod mut namespace new nil
      null nullptr package private protected pub public range self short sizeof static struct switch
      template this throw trait type typedef union unsigned use using val var virtual void #include
      #define #if #ifdef #ifndef #else #endif #pragma`,
  },
  {
    names: "js javascript jsx mjs ts typescript tsx json jsonc php dart",
    comment: SLASHES,
    string: String.raw`${QUOTES}|\x60(?:[^\x60\\]|\\[^])*\x60`,
    keywords: `${USUAL} as async await catch const default delete do export extends finally from
      function instanceof interface let new null of static switch this throw type typeof undefined
      var yield`,
  },
  {
    names: "py python python3 rb ruby r julia perl",
    comment: HASH,
    string: `"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|${QUOTES}`,
    keywords: `${USUAL} and as assert async await def del elif end except False finally from
      function global is lambda nil None not or pass raise self True with yield`,
  },
  {
    names: "sh bash zsh shell console yaml yml toml ini make makefile cmake dockerfile",
    comment: HASH,
    string: QUOTES,
    keywords: "case do done elif else esac export false fi for function if local then true while",
  },
  {
    names: "sql",
    comment: `--.*|${BLOCK_COMMENT}`,
    string: QUOTES,
    ignoresCase: true,
    keywords: `and as by create delete desc distinct from group having in inner insert into is join
      key left limit not null on or order primary select set table union update values where with`,
  },
  { names: "css scss", comment: BLOCK_COMMENT, string: QUOTES, keywords: "important media" },
  {
    names: "html xml svg vue",
    comment: "<!--[^]*?(?:-->|$)",
    string: DOUBLE,
    tag: String.raw`(?<=</?)[\w:-]+`,
    keywords: "DOCTYPE",
  },
];

const LANGUAGES = new Map(
  FAMILIES.flatMap((family) => {
    const { comment, string, tag = "(?!)", ignoresCase } = family;
    const pattern = new RegExp(
      String.raw`(${comment})|(${string})|(${tag})|(\b\d[\w.]*)|#?[A-Za-z_]\w*`,
      "g",
    );
    const language = { pattern, ignoresCase, keywords: new Set(family.keywords.split(/\s+/)) };
    return family.names.split(" ").map((name) => [name, language]);
  }),
);

function kindOf(match, language) {
  const [word, comment, string, tag, number] = match;
  if (comment) return "comment";
  if (string) return "string";
  if (number) return "number";
  if (tag || language.keywords.has(language.ignoresCase ? word.toLowerCase() : word))
    return "keyword";
  return match.input[match.index + word.length] === "(" ? "call" : null;
}

// Returns nodes, as markdown.js has them, whose text is exactly the code.
export function highlight(code, languageName) {
  const language = LANGUAGES.get(languageName.toLowerCase());
  const nodes = [];
  let at = 0;
  for (const match of language ? code.matchAll(language.pattern) : []) {
    const kind = kindOf(match, language);
    if (!kind) continue;
    nodes.push(code.slice(at, match.index), ["span", { class: kind }, [match[0]]]);
    at = match.index + match[0].length;
  }
  return [...nodes, code.slice(at)];
}
