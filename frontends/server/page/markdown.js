// Markdown to nodes. A node is a string, or [tag, attributes, children]. HTML in the text is text.
//
// Each kind of block has a reader. Given the lines and a place in them, it returns the block's node
// and the place after it, or nothing if the block is of another kind.
import { highlight } from "./highlight.js";
import { parseInline } from "./markdown-inline.js";

const MAX_DEPTH = 16; // of lists and quotes; deeper ones are plain paragraphs
const PIECE_LINES = 32;

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *([^\s`]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const UNDERLINE = /^ {0,3}(={3,}|-{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));
const opensBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(line));

// A browser lays out a whole block again when its text grows, so long code is cut into several.
function inPieces(nodes) {
  const groups = [[]];
  let lines = 0;
  for (const node of nodes) {
    for (const part of typeof node === "string" ? node.split(/(?<=\n)/) : [node]) {
      groups.at(-1).push(part);
      if (typeof part === "string" && part.endsWith("\n") && ++lines % PIECE_LINES === 0)
        groups.push([]);
    }
  }
  return groups.map((group) => ["span", { class: "lines" }, group]);
}

function codeBlock(code, language) {
  const button = [
    "button",
    { type: "button", class: "copy-code", "aria-label": "Copy code" },
    [["icon", { name: "copy" }, []], "Copy"],
  ];
  return [
    "figure",
    { class: "code" },
    [
      ["figcaption", {}, [["span", {}, [language || "text"]], button]],
      ["pre", { tabindex: "0" }, [["code", {}, inPieces(highlight(code, language))]]],
    ],
  ];
}

// A fence that is never closed runs to the end, which is how one looks while it arrives.
function readFence(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return;
  const closing = new RegExp(`^ {0,${indent.length + 3}}${fence}${fence[0]}*\\s*$`);
  let end = at + 1;
  while (end < lines.length && !closing.test(lines[end])) end++;
  const code = lines.slice(at + 1, end).map((line) => outdent(line, indent.length));
  return [codeBlock(code.join("\n"), language), end + 1];
}

function readIndentedCode(lines, at) {
  if (indentOf(lines[at]) < 4) return;
  let end = at;
  while (end < lines.length && (indentOf(lines[end]) >= 4 || isBlank(lines[end]))) end++;
  const code = lines.slice(at, end).map((line) => outdent(line, 4));
  return [codeBlock(code.join("\n").trimEnd(), ""), end];
}

function readHeading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? [];
  if (marks)
    return [[`h${marks.length}`, {}, parseInline(text.trim().replace(/ #+$/, ""))], at + 1];
}

function readRule(lines, at) {
  if (RULE.test(lines[at])) return [["hr", {}, []], at + 1];
}

function readQuote(lines, at, depth) {
  let end = at;
  while (end < lines.length && QUOTE.test(lines[end])) end++;
  if (end === at) return;
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [["blockquote", {}, nodesOf(inner, depth + 1)], end];
}

// Models often indent by less than the marker's width, so two spaces are enough to be inside.
function readItem(lines, at, [marker, indent], depth) {
  const inner = [lines[at].slice(marker.length)];
  let width = marker.length;
  let end = at + 1;
  for (; end < lines.length; end++) {
    const line = lines[end].replace(/^\t/, "    ");
    const isInside = indentOf(line) >= indent.length + 2;
    if (!isBlank(line) && !isInside && (isBlank(lines[end - 1]) || opensBlock(line))) break;
    if (isInside && !isBlank(line)) width = Math.min(width, indentOf(line));
    inner.push(line);
  }
  const task = TASK.exec(inner[0]);
  const body = inner.map((line, i) => (i ? outdent(line, width) : line.replace(TASK, "")));
  const children = nodesOf(body, depth + 1);
  if (!task) return [["li", {}, children], end];
  const checked = task[1] !== " ";
  const box = { type: "checkbox", disabled: true, checked, "aria-label": "Done" };
  return [["li", { class: "task" }, [["input", box, []], ...children]], end];
}

function readList(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return;
  const items = [];
  while (at < lines.length && !RULE.test(lines[at])) {
    const marker = ITEM.exec(lines[at]);
    if (!marker || !marker[2] !== !first[2]) break;
    const [item, end] = readItem(lines, at, marker, depth);
    items.push(item);
    at = end;
  }
  return [first[2] ? ["ol", { start: first[2] }, items] : ["ul", {}, items], at];
}

function cellsOf(line) {
  const cells = line
    .trim()
    .replace(/^\|/, "")
    .split(/(?<!\\)\|/);
  if (cells.length > 1 && !cells.at(-1)) cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// Each column's alignment, if a table starts here.
function columnsAt(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return;
  const rules = cellsOf(lines[at + 1]);
  if (rules.length !== cellsOf(lines[at]).length || !rules.every((r) => /^:?-+:?$/.test(r))) return;
  return rules.map((rule) => (rule.endsWith(":") ? (rule[0] === ":" ? "center" : "right") : null));
}

function readTable(lines, at) {
  const columns = columnsAt(lines, at);
  if (!columns) return;
  const row = (tag, line) => {
    const cells = cellsOf(line);
    return [
      "tr",
      {},
      columns.map((side, i) => [tag, { class: side }, parseInline(cells[i] ?? "")]),
    ];
  };
  let end = at + 2;
  while (lines[end]?.includes("|")) end++;
  const table = [
    "table",
    {},
    [
      ["thead", {}, [row("th", lines[at])]],
      ["tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line))],
    ],
  ];
  return [["div", { class: "table", tabindex: "0" }, [table]], end];
}

function readParagraph(lines, at) {
  let end = at + 1;
  const endsAt = (line) => isBlank(line) || opensBlock(line) || UNDERLINE.test(line);
  while (end < lines.length && !endsAt(lines[end]) && !columnsAt(lines, end)) end++;
  const children = parseInline(
    lines
      .slice(at, end)
      .map((line) => line.trim())
      .join("\n"),
  );
  const underline = UNDERLINE.exec(lines[end] ?? "");
  if (underline) return [[underline[1][0] === "=" ? "h1" : "h2", {}, children], end + 1];
  return [["p", {}, children], end];
}

const READERS = [
  readFence,
  readHeading,
  readRule,
  readQuote,
  readList,
  readIndentedCode,
  readTable,
  readParagraph,
];

// Returns each block's node, and the line at which it starts.
export function parseBlocks(lines, depth = 0) {
  const readers = depth < MAX_DEPTH ? READERS : [readParagraph];
  const blocks = [];
  for (let line = 0; line < lines.length; ) {
    if (isBlank(lines[line])) {
      line++;
      continue;
    }
    let found;
    for (const read of readers) found ??= read(lines, line, depth);
    blocks.push({ node: found[0], line });
    line = found[1];
  }
  return blocks;
}

const nodesOf = (lines, depth) => parseBlocks(lines, depth).map((block) => block.node);
