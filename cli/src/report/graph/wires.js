
// The wires between the graph's cards.

// The wires that pass under a lane take turns at this many heights, this far apart.
const TRACKS = 10;
const TRACK_GAP = 6;
const CLEARANCE = 16;

// One wire joins two tables, and one more each pair of lit nodes, drawn last so that it is on top.
function wiresToDraw(paths) {
  const tableEdges = cards.flatMap((card) => card.up);
  const shown = tableEdges.filter((edge) => isDirect(edge) || byId("indirect").checked);
  const wires = shown.map(({ from, to, kind }) => ({ from, to, className: `table ${kind}` }));
  for (const { way, lit, flowing } of paths) {
    const byEnds = groupBy(lit.edges.keys(), (edge) => JSON.stringify([edge.from.name, edge.to.name]));
    for (const between of byEnds.values()) {
      const flows = between.some((edge) => flowing.edges.has(edge));
      const { from, to } = between[0];
      wires.push({ from, to, className: flows ? way : `${way} indirect` });
    }
  }
  return wires;
}

function boxOnCanvas(part) {
  const origin = byId("canvas").getBoundingClientRect();
  const { left, right, top, bottom } = part.getBoundingClientRect();
  return {
    left: left - origin.left,
    right: right - origin.left,
    bottom: bottom - origin.top,
    middle: (top + bottom) / 2 - origin.top,
  };
}

// An SVG curve that leaves `start` and reaches `end` level.
function curve(start, end) {
  const half = (start.x + end.x) / 2;
  return `C${half} ${start.y} ${half} ${end.y} ${end.x} ${end.y}`;
}

// A wire within one lane bulges out on its right.
function loop(start, end) {
  const bulge = start.x + Math.min(36, 16 + Math.abs(end.y - start.y) / 6);
  return `C${bulge} ${start.y} ${bulge} ${end.y} ${end.x} ${end.y}`;
}

// A wire's SVG path, and how low it goes. It passes under the last card of each lane on its way,
// since a wire that went behind a card would seem to end in it and to start from it.
function route({ from, to }, lanes, trackOf) {
  const [fromBox, toBox] = [boxOnCanvas(from.element), boxOnCanvas(to.element)];
  const [first, last] = [from.card.lanePosition, to.card.lanePosition];
  const start = { x: fromBox.right + 1, y: fromBox.middle };
  const end = { x: first < last ? toBox.left - 3 : toBox.right + 1, y: toBox.middle };
  const move = `M${start.x} ${start.y}`;
  if (first === last) return { shape: move + loop(start, end), lowest: 0 };
  if (first + 1 === last) return { shape: move + curve(start, end), lowest: 0 };

  const passed = first < last ? lanes.slice(first + 1, last) : lanes.slice(last + 1, first + 1);
  const underCards = Math.max(...passed.map((lane) => lane.bottom)) + CLEARANCE;
  const y = Math.max(start.y, underCards + trackOf(from) * TRACK_GAP);
  const left = { x: passed[0].left, y };
  const right = { x: passed.at(-1).right, y };
  const shape = first < last
    ? `${curve(start, left)}H${right.x}${curve(right, end)}`
    : `${loop(start, right)}H${left.x}${curve(left, end)}`;
  return { shape: move + shape, lowest: y };
}

function drawWires(paths) {
  const lanes = [...byId("lanes").children].map(boxOnCanvas);
  const tracks = new Map();
  const trackOf = (node) => {
    if (!tracks.has(node)) tracks.set(node, tracks.size % TRACKS);
    return tracks.get(node);
  };
  const drawn = document.createDocumentFragment();
  let height = 0;
  for (const wire of wiresToDraw(paths)) {
    const { shape, lowest } = route(wire, lanes, trackOf);
    const path = document.createElementNS(byId("wires").namespaceURI, "path");
    path.setAttribute("d", shape);
    path.setAttribute("class", wire.className);
    drawn.append(path);
    height = Math.max(height, lowest + CLEARANCE);
  }
  byId("wires").replaceChildren(drawn);
  byId("canvas").style.setProperty("--height-of-wires", `${height}px`);
}
