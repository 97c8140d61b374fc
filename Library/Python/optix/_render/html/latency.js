// Each call's duration over time, beside the histogram of all calls. The vertical axis holds
// log10 of nanoseconds.

const MOST_MARKERS = 2000; // more makes an SVG chart sluggish
const HISTOGRAM_BARS = 48;

let showLatency; // opens the series with a given number; tables link to it

function runningSum(steps) {
  const sums = new Float64Array(steps);
  for (let at = 1; at < sums.length; at++) sums[at] += sums[at - 1];
  return sums;
}

function prepareSeries(series, binsPerDecade) {
  const x = [Infinity, -Infinity];
  const y = [Infinity, -Infinity];
  for (const group of series.groups) {
    group.x = runningSum(group.xSteps);
    group.index = group.indexSteps && runningSum(group.indexSteps);
    group.y = new Float64Array(group.ns).map((ns) => Math.log10(Math.max(ns, 1)));
    const [bins] = group.histogram;
    x[0] = Math.min(x[0], group.x[0]);
    x[1] = Math.max(x[1], group.x.at(-1));
    y[0] = Math.min(y[0], bins[0] / binsPerDecade);
    y[1] = Math.max(y[1], (bins.at(-1) + 1) / binsPerDecade);
  }
  const widen = ([low, high], share, least) => {
    const margin = Math.max(share * (high - low), least);
    return [low - margin, high + margin];
  };
  series.whole = { x: widen(x, 0.015, 0.5), y: widen(y, 0.05, 0.02) };
}

// The points in view. Where too many would lie on top of each other one stands for its
// neighbours, so a point on its own is always drawn, and zooming in brings back the rest.
function pointsInView(group, { x, y }, most) {
  let points = [];
  for (let at = 0; at < group.x.length; at++) {
    const inside = group.x[at] >= x[0] && group.x[at] <= x[1];
    if (inside && group.y[at] >= y[0] && group.y[at] <= y[1]) points.push(at);
  }
  for (let columns = 400; points.length > most; columns = Math.floor(columns * 0.8)) {
    const rows = Math.ceil(columns / 3);
    const taken = new Uint8Array((columns + 1) * (rows + 1));
    points = points.filter((at) => {
      const column = Math.floor(((group.x[at] - x[0]) / (x[1] - x[0])) * columns);
      const cell = column * (rows + 1) + Math.floor(((group.y[at] - y[0]) / (y[1] - y[0])) * rows);
      return !taken[cell] && (taken[cell] = 1);
    });
  }
  return points;
}

function histogramTrace(group, view, binsPerDecade) {
  const merged = Math.ceil(((view.y[1] - view.y[0]) * binsPerDecade) / HISTOGRAM_BARS);
  const width = merged / binsPerDecade;
  const bars = new Map();
  const [bins, counts] = group.histogram;
  bins.forEach((bin, at) => {
    const bar = Math.floor(bin / merged);
    bars.set(bar, (bars.get(bar) ?? 0) + counts[at]);
  });
  const edge = (bar) => formats.ns(10 ** (bar * width));
  return {
    type: "bar",
    orientation: "h",
    xaxis: "x2",
    y: [...bars.keys()].map((bar) => (bar + 0.5) * width),
    x: [...bars.values()],
    width: 0.9 * width,
    marker: { color: colour(group.colour), opacity: 0.8 },
    legendgroup: group.title,
    showlegend: false,
    hoverinfo: "text",
    hovertext: [...bars].map(([bar, n]) =>
      hover(group.title, `${count(n)} from ${edge(bar)} to ${edge(bar + 1)}`),
    ),
  };
}

function drawLatency(block) {
  const overTime = block.axis === "time";
  let series, view, scale;

  function scatterTrace(group, most) {
    const points = pointsInView(group, view, most);
    const place = (at) =>
      overTime
        ? `call ${count(group.index[at])}, at ${formats.moment(group.x[at])}`
        : `round ${count(group.x[at])}`;
    return {
      mode: "markers",
      name: `${group.title} (${count(group.count)})`,
      legendgroup: group.title,
      x: points.map((at) => group.x[at] / scale),
      y: points.map((at) => group.y[at]),
      marker: {
        color: colour(group.colour),
        size: (points.length > 200 ? 4.5 : 7) + (group.slow ? 1.5 : 0),
        opacity: group.slow ? 0.9 : 0.75,
        symbol: group.hollow ? "circle-open" : "circle",
      },
      hoverinfo: "text",
      hovertext: points.map((at) => hover(group.title, formats.ns(group.ns[at]), place(at))),
    };
  }

  function figure() {
    const { groups, whole } = series;
    let ticks;
    [scale, ticks] = scaledAxis(overTime ? "ns" : "count", whole.x[1]);
    const most = MOST_MARKERS / Math.max(groups.filter((g) => g.x.length > 500).length, 1);
    const duration = (ns) => {
      const unit = unitFor(ns, DURATIONS);
      return `${+(ns / unit.scale).toPrecision(6)} ${unit.name}`;
    };
    const bars = groups.map((group) => histogramTrace(group, view, block.binsPerDecade));
    const tallest = Math.max(10, ...bars.flatMap((trace) => trace.x));
    const decades = Math.log10(tallest);
    return [
      [...groups.map((group) => scatterTrace(group, most)), ...bars],
      {
        barmode: "overlay",
        // With room left for the labels, plotly need not draw a second time to make some.
        margin: { l: 72, r: 32, t: 42, b: 56 },
        showlegend: true,
        legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant" },
        xaxis: axis({
          ...ticks,
          domain: [0, 0.8],
          range: view.x.map((value) => value / scale),
          fixedrange: false,
          title: axisTitle(overTime ? "start of the call" : "round"),
        }),
        xaxis2: axis({
          domain: [0.83, 1],
          type: "log",
          range: [-0.3, decades + 0.1],
          dtick: Math.ceil(decades / 3.5),
          tickangle: 0,
          title: axisTitle(overTime ? "calls" : "rounds"),
        }),
        yaxis: axis({ range: [...view.y], fixedrange: false, ...logTicks(...view.y, duration) }),
      },
    ];
  }

  function look(at) {
    view = at;
    reset.hidden = at === series.whole;
    plot.redraw();
  }

  function open(place) {
    series = block.series[place];
    if (!series.whole) prepareSeries(series, block.binsPerDecade);
    picker.value = place;
    picker.title = series.name;
    caption.textContent = `${series.caption} Drag to zoom.`;
    look(series.whole);
  }

  const plot = chart(360, figure, {
    plotly_relayout(change) {
      if (change["xaxis.autorange"]) return look(series.whole);
      const { xaxis, yaxis } = plot.layout;
      look({ x: xaxis.range.map((value) => value * scale), y: [...yaxis.range] });
    },
  });
  const picker = element("select", { ariaLabel: "Name", onchange: () => open(+picker.value) });
  picker.append(
    ...block.series.map(({ name }, at) => new Option(block.short[at] ?? clip(name, 64), at)),
  );
  const caption = element("span", { className: "note" });
  const reset = element("button", { onclick: () => look(series.whole) }, "Reset zoom");
  const node = element("div", { className: "latency" });
  node.append(element("div", { className: "controls" }, picker, caption, reset), plot);
  showLatency = (place) => {
    open(place);
    node.closest("section").scrollIntoView();
  };
  open(block.first);
  return node;
}
