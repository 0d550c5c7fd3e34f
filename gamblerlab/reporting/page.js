
// A click on a heading sorts its table, and long tables get a filter.
const figure = (cell) => parseFloat(cell.textContent.replace(/[,<]/g, ""));
const numeric = (cell) => /^([<+-]?[\d.,]+(x|\s.*)?|-)?$/.test(cell.textContent);

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0], rows = [...body.rows], heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, at) => head.addEventListener("click", () => {
    const sign = head.ariaSort === "ascending" ? -1 : 1;
    const byValue = rows.every((row) => numeric(row.cells[at]));
    body.append(...rows.toSorted((one, other) => {
      const [a, b] = [one.cells[at], other.cells[at]];
      if (!byValue) return sign * a.textContent.localeCompare(b.textContent, "en", {numeric: true});
      return isNaN(figure(a)) - isNaN(figure(b)) || sign * (figure(a) - figure(b)) || 0;
    }));
    heads.forEach((each) => each.removeAttribute("aria-sort"));
    head.ariaSort = sign > 0 ? "ascending" : "descending";
  }));
  if (rows.length > 8) {
    const filter = Object.assign(document.createElement("input"), {type: "search"});
    filter.placeholder = filter.ariaLabel = `Filter ${rows.length.toLocaleString("en")} rows`;
    filter.addEventListener("input", () => {
      const wanted = filter.value.trim().toLowerCase();
      const holds = (cell) => cell.textContent.toLowerCase().includes(wanted);
      for (const row of rows) row.hidden = ![...row.cells].some(holds);
    });
    table.parentElement.before(filter);
  }
}
