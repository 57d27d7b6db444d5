// Makes elements. Text is only ever appended as text, so that no name can become markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A row for the "cards" table in `holder`. Each cell is labelled with its column's heading.
function cardRow(holder, attributes, cells) {
  const headings = holder.querySelectorAll("th");
  return html("tr", attributes, cells.map((cell, at) => html("td", { "data-label": headings[at].textContent }, cell)));
}
