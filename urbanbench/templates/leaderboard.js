"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const chosen = (name) => document.getElementById(name).value;
// "3 of 9 cells" is no score.
const numberIn = (cell) => (cell.textContent.includes(" of ") ? NaN : parseFloat(cell.textContent));

function sortBy(header) {
  const table = header.closest("table"), column = header.cellIndex, rows = all("tbody tr", table);
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  const numeric = rows.some((row) => !isNaN(numberIn(row.cells[column]))) && header.textContent !== "method";
  rows.sort((first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    if (!numeric) return direction * a.textContent.localeCompare(b.textContent);
    return isNaN(numberIn(a)) - isNaN(numberIn(b)) || direction * (numberIn(a) - numberIn(b));
  });
  table.tBodies[0].append(...rows);
  all("th", table).forEach((each) => (each.ariaSort = null));
  header.ariaSort = direction > 0 ? "ascending" : "descending";
}

function pointsOf(table) {
  const headers = all("th", table).map((header) => header.textContent);
  return all("tbody tr", table)
    .map((row) => {
      const cell = (...names) => row.cells[headers.findIndex((header) => names.includes(header))];
      const adapter = cell("adapter")?.textContent ?? "ridge", score = cell("mean", "R²");
      const elsewhere = cell("seconds")?.textContent.endsWith("§") ? " §" : "";
      const name = cell("method").textContent + (adapter === "ridge" ? "" : ` + ${adapter}`) + elsewhere;
      const ranked = score && !score.textContent.includes("‡");
      return { name, score: ranked ? numberIn(score) : NaN, cost: ranked ? numberIn(cell("seconds")) : NaN };
    })
    .filter((point) => point.cost > 0 && isFinite(point.score))
    .sort((a, b) => a.cost - b.cost || b.score - a.score);
}

function plot(points) {
  const svg = document.querySelector("#plot svg"), { width, height } = svg.getBoundingClientRect();
  const add = (parent, tag, attributes, text = "") => {
    const node = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    node.textContent = text;
    return node;
  };
  svg.replaceChildren();
  const scores = points.map((point) => point.score), [left, right, top, bottom] = [52, width - 18, 16, height - 42];
  const [cheap, dear] = [Math.floor(Math.log10(points[0].cost)), Math.floor(Math.log10(points.at(-1).cost)) + 1];
  const [low, high] = [Math.floor(Math.max(Math.min(...scores), -1) * 10), Math.floor(Math.max(...scores, -1) * 10) + 1];
  const x = (cost) => left + ((Math.log10(cost) - cheap) / (dear - cheap)) * (right - left);
  const y = (score) => bottom - (Math.max(score * 10 - low, 0) / (high - low)) * (bottom - top);
  for (let power = cheap; power <= dear; power++) {
    const cost = Number(`1e${power}`);
    add(svg, "line", { x1: x(cost), x2: x(cost), y1: top, y2: bottom });
    add(svg, "text", { x: x(cost), y: bottom + 16, "text-anchor": "middle" }, cost);
  }
  for (let tenth = low; tenth <= high; tenth++) {
    add(svg, "line", { x1: left, x2: right, y1: y(tenth / 10), y2: y(tenth / 10) });
    add(svg, "text", { x: left - 6, y: y(tenth / 10) + 4, "text-anchor": "end" }, (tenth / 10).toFixed(1));
  }
  add(svg, "text", { x: (left + right) / 2, y: height - 6, "text-anchor": "middle" }, "seconds for one seed on one city");
  add(svg, "text", { transform: `translate(13 ${(top + bottom) / 2}) rotate(-90)` }, "R²");

  const front = points.filter((point, index) => points.slice(0, index).every((other) => other.score < point.score));
  add(svg, "polyline", { points: front.map((point) => `${x(point.cost)},${y(point.score)}`).join(" ") });
  const taken = [];
  for (const point of new Set([...front.slice().reverse(), ...points.slice().sort((a, b) => b.score - a.score)])) {
    const group = add(svg, "g", { tabindex: 0, class: front.includes(point) ? "front" : "" });
    const [cx, cy] = [x(point.cost), y(point.score)], side = cx > 0.6 * width ? "end" : "start";
    add(group, "circle", { cx, cy, r: 5 });
    const box = add(group, "text", { x: cx + (side === "end" ? -7 : 7), y: cy - 4, "text-anchor": side }, point.name).getBBox();
    const overlaps = (other) =>
      box.x < other.x + other.width && other.x < box.x + box.width && Math.abs(box.y - other.y) < box.height;
    taken.some(overlaps) ? group.classList.add("crowded") : taken.push(box);
  }
}

function update() {
  const fits = (article, name) =>
    article.dataset[name] === chosen(name) || !(chosen(name) || "exact" in article.dataset);
  all("section").forEach((section) => (section.hidden = section.dataset.protocol !== chosen("protocol")));
  all("article").forEach((article) => (article.hidden = !(fits(article, "city") && fits(article, "task"))));
  const first = document.querySelector("section:not([hidden]) article:not([hidden])");
  const table = first && all("table", first).at(-1), points = table ? pointsOf(table) : [];
  const figure = document.getElementById("plot");
  document.getElementById("empty").hidden = Boolean(table);
  figure.hidden = !points.length;
  if (points.length) {
    first.after(figure);
    plot(points);
  }
}

all("th").forEach((header) => header.addEventListener("click", () => sortBy(header)));
document.querySelector("form").addEventListener("change", update);
addEventListener("resize", update);
update();
