// Draws each panel's figures, and works its tabs and its legend.
"use strict";

const axis = {
  automargin: true,
  gridcolor: "#edf0f4",
  zeroline: false,
  tickfont: { size: 11 },
  ticklabelstandoff: 4,
  title: { font: { size: 12 }, standoff: 8 },
};
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5d6878" },
    margin: { l: 8, r: 10, t: 8, b: 8 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { namelength: 40 },
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, tickangle: 0, showline: true, linecolor: "#cfd5de" },
    yaxis: axis,
  },
};
const config = { responsive: true, displayModeBar: false, showTips: false };

// Counts read best as 20k, but a small number should not become 20µ.
function labelled(given, large) {
  const numbers = large ? { tickformat: "~s" } : { exponentformat: "e", minexponent: 5 };
  return { ...numbers, minorloglabels: "complete", ...given };
}

// A log axis has ticks that were chosen for its whole range. Once it is zoomed, plotly chooses them.
function retick(plot, change) {
  for (const name of ["xaxis", "yaxis"]) {
    const { type, tickvals } = plot.layout[name];
    if (type === "log" && tickvals && (`${name}.range[0]` in change || `${name}.autorange` in change)) {
      Plotly.relayout(plot, { [`${name}.tickmode`]: "auto" });
    }
  }
}

function activate(panel) {
  const tabs = JSON.parse(panel.querySelector("script").textContent);
  const places = [...panel.querySelectorAll(".plot")];
  const buttons = [...panel.querySelectorAll(".tabs button")];
  const hidden = new Set();
  let chosen = 0;

  function draw() {
    const drawings = tabs[chosen].map(([, { data, layout }], index) => {
      const traces = data.map((trace) => ({ ...trace, visible: !hidden.has(trace.legendgroup) }));
      const counted = /^(samples|passes)/.test(layout.xaxis.title.text);
      const axes = { xaxis: labelled(layout.xaxis, counted), yaxis: labelled(layout.yaxis, false) };
      return Plotly.react(places[index], traces, structuredClone({ ...layout, ...axes, template }), config);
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
      for (const plot of places.filter((place) => place.data?.length)) {
        Plotly.restyle(plot, { visible: plot.data.map((trace) => !hidden.has(trace.legendgroup)) });
      }
    });
  }
  return draw().then((plots) => plots.forEach((plot) => plot.on("plotly_relayout", (change) => retick(plot, change))));
}

// From the top, with a pause before each panel, so that the answer can be read while the rest is drawn.
(async () => {
  for (const panel of document.querySelectorAll(".panel")) {
    await new Promise((resume) => setTimeout(resume));
    await activate(panel);
  }
  document.body.dataset.drawn = "true";
})();
