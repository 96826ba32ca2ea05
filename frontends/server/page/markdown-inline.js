// Markdown within a paragraph, to nodes: see markdown.js.

const MAX_OPEN_MARKS = 24;

const ADDRESS = String.raw`(?:[^\s()]|\([^\s()]{0,500}\)){1,2000}`;
const TOKEN = new RegExp(
  [
    // TeX is kept as it is written, so that its backslashes and stars survive.
    String.raw`(?<tex>\\\(.{1,500}?\\\)|\\\[\s[^]{1,2000}?\\\]|\$\$[^]{1,2000}?\$\$)`,
    String.raw`\\(?<escaped>[!-/:-@[-\x60{-~\n])`,
    String.raw`(?<ticks>\x60+)`,
    String.raw`(?<image>!)?\[(?<label>(?:[^[\]]|\[[^[\]]{0,500}\]){0,1000})\]` +
      String.raw`\(<?(?<target>${ADDRESS}?)>?(?: +"[^"\n]{0,500}")?\)`,
    String.raw`<(?<bracketed>(?:https?|mailto):[^\s<>]+)>`,
    String.raw`(?<bare>\bhttps?://[^\s<>\x60"]+)`,
    String.raw`(?<mark>\*+|_+|~+)`,
  ].join("|"),
  "g",
);

// Null unless the address is absolute and of a scheme that runs nothing.
function link(address, children) {
  try {
    const { href, protocol } = new URL(address);
    if (!["http:", "https:", "mailto:"].includes(protocol)) return null;
    return ["a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children];
  } catch {
    return null;
  }
}

// The sentence's punctuation is no part of an address, nor is a bracket that it did not open.
function trimAddress(text) {
  const closers = text.includes("(") ? ".,:;!?'*_~]" : ".,:;!?'*_~])";
  let end = text.length;
  while (closers.includes(text[end - 1])) end--;
  return text.slice(0, end);
}

function joinTexts(nodes) {
  const joined = [];
  for (const node of nodes) {
    if (typeof node === "string" && typeof joined.at(-1) === "string")
      joined.push(joined.pop() + node);
    else if (node) joined.push(node);
  }
  return joined;
}

// CommonMark's rule: a mark opens if it leans on the word after it, and closes on the one before.
function sides(mark, before = " ", after = " ") {
  const isSpace = (c) => /\s/.test(c);
  const isSign = (c) => /[\p{P}\p{S}]/u.test(c);
  const separates = (c) => isSpace(c) || isSign(c) || /[\u3040-\ud7ff]/.test(c); // or is CJK
  const leansOn = (near, far) => !isSpace(near) && (!isSign(near) || separates(far));
  const opens = leansOn(after, before);
  const closes = leansOn(before, after);
  if (mark[0] !== "_") return { opens, closes };
  return {
    opens: opens && (!closes || isSign(before)),
    closes: closes && (!opens || isSign(after)),
  };
}

// `open` holds the places in `nodes` of the marks that still wait for their partners.
function addMark(nodes, open, mark, { opens, closes }) {
  while (closes && mark) {
    const found = open.findLastIndex((place) => nodes[place][0] === mark[0]);
    if (found < 0) break;
    const place = open[found];
    if (opens && nodes[place].length + mark.length === 3) break; // as in *a**b**c*
    const width = Math.min(2, mark.length, nodes[place].length);
    const tag = mark[0] === "~" ? "del" : ["em", "strong"][width - 1];
    nodes.push([tag, {}, joinTexts(nodes.splice(place + 1))]);
    nodes[place] = nodes[place].slice(width);
    open.length = nodes[place] ? found + 1 : found;
    mark = mark.slice(width);
  }
  if (mark && opens && open.length < MAX_OPEN_MARKS) open.push(nodes.length);
  nodes.push(mark);
}

// The span whose opening ticks end at `from`, and where it ends.
function codeSpan(text, ticks, from) {
  const runs = /`+/g;
  runs.lastIndex = from;
  for (let run; (run = runs.exec(text)); ) {
    if (run[0] !== ticks) continue;
    const code = text
      .slice(from, run.index)
      .replaceAll("\n", " ")
      .replace(/^ (.+) $/, "$1");
    return [["code", {}, [code]], runs.lastIndex];
  }
  return [ticks, from];
}

export function parseInline(text, inLink = false) {
  const nodes = [];
  const open = [];
  let at = 0;
  for (;;) {
    TOKEN.lastIndex = at;
    const match = TOKEN.exec(text);
    nodes.push(text.slice(at, match?.index));
    if (!match) return joinTexts(nodes);
    at = TOKEN.lastIndex;
    const { escaped, ticks, image, label, target, bracketed, bare, mark } = match.groups;
    if (ticks) {
      const [node, end] = codeSpan(text, ticks, at);
      nodes.push(node);
      at = end;
    } else if (target) {
      // An image is a link too, since showing it would be a request to another host.
      const children = parseInline(image ? `Image: ${label || target}` : label || target, true);
      nodes.push(...(inLink ? children : [link(target, children) ?? match[0]]));
    } else if ((bracketed || bare) && !inLink) {
      const address = bracketed ?? trimAddress(bare);
      if (bare) at = match.index + address.length;
      nodes.push(link(address, [address]) ?? address);
    } else if (mark && (mark[0] === "~" ? mark.length === 2 : mark.length <= 3)) {
      addMark(nodes, open, mark, sides(mark, text[match.index - 1], text[at]));
    } else {
      nodes.push(escaped ?? match[0]);
    }
  }
}
