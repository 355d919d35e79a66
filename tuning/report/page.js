// Draws each panel's figures, and works its tabs and its legend.
"use strict";

// The colours are those of page.css, which follow the reader's light or dark theme.
function template() {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const axis = {
    automargin: true,
    gridcolor: colour("grid"),
    zeroline: false,
    tickfont: { size: 11 },
    ticklabelstandoff: 4,
    title: { font: { size: 12 }, standoff: 8 },
  };
  return {
    layout: {
      font: { family: style.fontFamily, size: 12, color: colour("muted") },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      margin: { l: 8, r: 10, t: 8, b: 8 },
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { namelength: 40 },
      // On a touch screen, a drag must scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...axis, tickangle: 0, showline: true, linecolor: colour("line") },
      yaxis: axis,
    },
  };
}
const config = { responsive: true, displayModeBar: false, showTips: false };

// Counts read best as 20k, but a small number should not become 20µ.
function labelled(given, large) {
  const numbers = large ? { tickformat: "~s" } : { exponentformat: "e", minexponent: 5 };
  return { ...numbers, minorloglabels: "complete", ...given };
}

// On a log axis plotly labels up to nine places a decade, which collide. This takes three, two or one, for the
// range in view. Over a short or a very long range, plotly's own ticks are sound.
function logTicks([low, high]) {
  const decades = high - low;
  if (!(0.7 < decades && decades < 5)) return null;
  const digits = decades < 1.6 ? [1, 2, 5] : decades < 2.7 ? [1, 3] : [1];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) {
    ticks.push(...digits.map((digit) => (Math.abs(power) < 4 ? `${Number(`${digit}e${power}`)}` : `${digit}e${power}`)));
  }
  return ticks;
}

function retick(plot) {
  const change = {};
  for (const name of ["xaxis", "yaxis"]) {
    const { type, range, ticktext } = plot.layout[name];
    const ticks = type === "log" && range ? logTicks(range) : null;
    if (type === "log" && String(ticks) !== String(ticktext ?? null)) {
      change[`${name}.tickvals`] = ticks && ticks.map(Number);
      change[`${name}.ticktext`] = ticks;
    }
  }
  return Object.keys(change).length ? Plotly.relayout(plot, change) : plot;
}

function activate(panel) {
  const tabs = JSON.parse(panel.querySelector("script").textContent);
  const figures = panel.querySelector(".figures");
  const blank = figures.firstElementChild.cloneNode(true);
  const buttons = [...panel.querySelectorAll(".tabs button")];
  const hidden = new Set();
  const watched = new WeakSet();
  const places = () => [...figures.querySelectorAll(".plot")];
  let chosen = 0;

  // Tabs can differ in their number of figures.
  function makeRoom(count) {
    while (figures.children.length < count) figures.append(blank.cloneNode(true));
    for (const place of places().slice(count)) {
      Plotly.purge(place);
      place.parentElement.remove();
    }
  }

  function draw() {
    makeRoom(tabs[chosen].length);
    const drawings = tabs[chosen].map(async ([title, { data, layout }], index) => {
      const place = places()[index];
      place.previousElementSibling.textContent = title;
      const traces = data.map((trace) => ({ ...trace, visible: !hidden.has(trace.legendgroup) }));
      const counted = /^(samples|passes)/.test(layout.xaxis.title.text);
      const axes = { xaxis: labelled(layout.xaxis, counted), yaxis: labelled(layout.yaxis, false) };
      await Plotly.react(place, traces, structuredClone({ ...layout, ...axes, template: template() }), config);
      if (!watched.has(place)) place.on("plotly_relayout", () => retick(place));
      watched.add(place);
      await retick(place);
    });
    return Promise.all(drawings);
  }

  buttons.forEach((button, index) =>
    button.addEventListener("click", () => {
      chosen = index;
      buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
      draw();
    }),
  );
  for (const button of panel.querySelectorAll(".legend button")) {
    button.addEventListener("click", () => {
      if (!hidden.delete(button.value)) hidden.add(button.value);
      button.setAttribute("aria-pressed", !hidden.has(button.value));
      // Drawing again would undo a zoom.
      for (const plot of places().filter((place) => place.data?.length)) {
        Plotly.restyle(plot, { visible: plot.data.map((trace) => !hidden.has(trace.legendgroup)) }).then(retick);
      }
    });
  }
  matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", draw);
  return draw();
}

function stackWideTables() {
  for (const box of document.querySelectorAll(".table")) {
    box.classList.remove("stacked");
    box.classList.toggle("stacked", box.scrollWidth > box.clientWidth);
  }
}
stackWideTables();
addEventListener("resize", stackWideTables);

// From the top, with a pause before each panel, so that the answer can be read while the rest is drawn.
(async () => {
  for (const panel of document.querySelectorAll(".panel")) {
    await new Promise((resume) => setTimeout(resume));
    await activate(panel);
  }
  document.body.dataset.drawn = "true";
})();
