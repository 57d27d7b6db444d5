// Errors in words, and the table of the largest.

const MOST_ERRORS = 10;
const RESULTS = {
  identical: "identical", rounding: "within rounding", sensitive: "as far off as rounding moves the reference",
  random: "random, and distributed alike", unstable: "unstable, and not compared", undecided: "undecided", wrong: "wrong",
  inherited: "off because of an earlier fault",
};

// As in a fault's message: two digits.
function figure(value) {
  if (value === null) return "∞";
  const scientific = value.toExponential(1).replace(".0e", "e").replace(/e(.)(\d)$/, (_, sign, digit) => `e${sign}0${digit}`);
  return value && (value < 1e-4 || value >= 100) ? scientific : String(Number(value.toPrecision(2)));
}

function describeError({ name, label, status, error, budget }) {
  const size = error === 0 ? "" : `, error ${figure(error)}${budget === 0 ? "" : ` where rounding explains ${figure(budget)}`}`;
  return `${name} (${label}): ${RESULTS[status]}${size}`;
}

function listLargest(errors, onPick) {
  const size = (each) => each.error ?? Number.MAX_VALUE, isWrong = (each) => each.status === "wrong";
  const largest = errors
    .filter((each) => each.status !== "unstable" && each.error !== 0)
    .sort((a, b) => isWrong(b) - isWrong(a) || size(b) - size(a))
    .slice(0, MOST_ERRORS);
  const row = (each) => {
    const link = html("button", { class: "link", onclick: () => onPick(each) }, each.name);
    const cells = [link, figure(each.error), figure(each.budget), each.label, RESULTS[each.status]];
    return cardRow(byId("largest"), { class: each.status }, cells);
  };
  byId("largest").hidden = !largest.length;
  byId("largest").querySelector("tbody").replaceChildren(...largest.map(row));
}
