"use strict";
// Elements and wording. A string only ever becomes a text node, so no name from a job is read as markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// The job's messages quote names in backticks.
const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? element("code", "", piece) : piece));

// Changes only what differs, so that a selection, a tooltip and a screen reader are not disturbed every second.
function patch(parent, children) {
  const wanted = children.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Text) old.data === fresh.data || (old.data = fresh.data);
    else if (!old.isEqualNode(fresh)) {
      old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
      // The page's policy allows a style only through its object.
      for (const { name, value } of fresh.attributes) name === "style" ? (old.style.cssText = value) : old.setAttribute(name, value);
      patch(old, [...fresh.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const rate = (perSecond) => perSecond === null ? "–" : `${number(perSecond < 10 ? Math.round(perSecond * 10) / 10 : Math.round(perSecond))}/s`;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const backlog = (source) => counted(source.backlog, source.type === "file" ? "file" : "row");

function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

function clock(timestamp) {
  const time = new Date(timestamp);
  const day = time.toDateString() === new Date().toDateString() ? "" : `${time.toLocaleDateString()} `;
  return day + time.toLocaleTimeString("en-GB");
}
